// A label waits in the browser until the server has it. Each has a key of its own, so that tabs cannot undo each other.
import { browserMemory } from "./memory.js";
import { call } from "./server.js";

const PATIENCE_MS = 3000;
const KEPT = "This browser keeps it and will send it, even if you close the tab and come back.";
const NOT_KEPT = "This browser cannot keep it, so leave this tab open.";

export function unsent(gate) {
  return browserMemory.under(`unsent ${gate.key} `).sort((one, other) => one.at - other.at);
}

// Returns the outcome. The server stores a step once, however often it is sent.
export async function send(gate, letter, warn) {
  const key = `unsent ${gate.key} ${letter.body.step}`;
  const isKept = browserMemory.write(key, letter);
  const askBeforeClosing = (event) => isKept || event.preventDefault();
  addEventListener("beforeunload", askBeforeClosing);
  const onSilence = () => warn(`The server has not confirmed your label yet. ${isKept ? KEPT : NOT_KEPT}`);
  const patience = setTimeout(onSilence, PATIENCE_MS); // On a weak network, a request hangs and does not fail.
  try {
    const { outcome } = await call("label", letter.body, onSilence);
    browserMemory.remove(key);
    return outcome;
  } catch (error) {
    if (error.status !== 409) throw error; // The label waits, as for a new token.
    browserMemory.remove(key);
    return "refused";
  } finally {
    clearTimeout(patience);
    removeEventListener("beforeunload", askBeforeClosing);
  }
}
