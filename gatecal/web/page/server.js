// Requests to the server, and the token that goes with them.
import { tabMemory } from "./memory.js";

const RETRY_MS = 2000;

// The server has understood the request, and will not do it.
export class Refused extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const token = () => tabMemory.read("token") ?? "";

// A header takes only bytes, so the token goes as UTF-8. No token has a control character.
function bearer() {
  const bytes = new TextEncoder().encode(token().replace(/\p{Cc}/gu, "?"));
  return `Bearer ${String.fromCharCode(...bytes.slice(0, 4000))}`;
}

export function post(path, body, keepalive = false) {
  const headers = { "Content-Type": "application/json", Authorization: bearer() };
  return fetch(`api/${path}`, { method: "POST", headers, body: JSON.stringify(body), keepalive }).catch(() => null);
}

// Returns the server's answer, or null if there is none just now.
export async function tryOnce(path, body) {
  const response = await post(path, body);
  const answer = await response?.json().catch(() => null);
  if (!answer || response.status >= 500 || response.status === 408) return null;
  if (!response.ok) throw new Refused(answer.error, response.status);
  return answer;
}

// Tries until there is an answer.
export async function call(path, body, onSilence) {
  for (;;) {
    const answer = await tryOnce(path, body);
    if (answer) return answer;
    onSilence();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
