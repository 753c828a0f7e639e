// Finds out which gate this is and who is labelling, asking for a token or a name where it has to.
import { browserMemory, randomName, tabMemory } from "./memory.js";
import { call, token } from "./server.js";
import { $, say, sayNoAnswer } from "./view.js";

function tokenProblem() {
  if (!token()) return "";
  const [odd] = token().match(/[^ -~]/u) ?? [];
  if (!odd) return "That token is not right. Type it again.";
  const letter = /[\p{C}\p{Z}]/u.test(odd) ? "an invisible character" : `the character ${odd}`;
  return `That token is not right. It has ${letter}, which a mail or chat program may have put there. Type it again.`;
}

// Returns the name that is typed, if one is asked for.
async function ask({ needsToken, needsName }) {
  $("start").hidden = false;
  $("token-field").hidden = !needsToken;
  $("name-field").hidden = !needsName;
  $("token").required = needsToken;
  $("name").required = needsName;
  $("token-problem").textContent = needsToken ? tokenProblem() : "";
  $("token").value = "";
  $(needsName ? "name" : "token").focus();
  say("");
  await new Promise((resolve) => {
    $("start").onsubmit = (event) => resolve(event.preventDefault());
  });
  $("start").hidden = true;
  if (needsToken) tabMemory.write("token", $("token").value.trim());
  return needsName ? $("name").value.trim() : null;
}

async function askWhetherTheSame(name) {
  $("namesake").hidden = false;
  $("namesake-question").textContent = `Have you labelled here before as ${name}?`;
  $("namesake-question").focus();
  const isTheSame = await new Promise((resolve) => {
    $("same-person").onclick = () => resolve(true);
    $("other-person").onclick = () => resolve(false);
  });
  $("namesake").hidden = true;
  return isTheSame;
}

async function personCalled(name) {
  const browser = browserMemory.read("browser") ?? randomName();
  browserMemory.write("browser", browser);
  const known = await call("person", { name, browser }, sayNoAnswer);
  if (known.person) return known.person;
  return (await call("person", { name, browser, is_the_same: await askWhetherTheSame(name) }, sayNoAnswer)).person;
}

// A new tab offers the browser's last name, and does not assume it: people share computers.
export async function arrive(asSomeoneElse) {
  let name = asSomeoneElse ? null : tabMemory.read("name");
  let gate = null;
  $("name").value = browserMemory.read("name") ?? "";
  while (!gate) {
    try {
      gate = await call("gate", {}, sayNoAnswer);
    } catch (error) {
      if (error.status !== 401) throw error;
      name = (await ask({ needsToken: true, needsName: !name })) ?? name;
    }
  }
  $("gate").textContent = gate.gate;
  document.title = `${gate.gate} · Label`;
  name ??= await ask({ needsToken: false, needsName: true });
  const person = await personCalled(name);
  tabMemory.write("name", name);
  browserMemory.write("name", name);
  return { gate, person };
}
