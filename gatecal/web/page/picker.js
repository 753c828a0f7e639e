// The dialog in which a labeller names the answer that should have been given.
import { isDeliberate, somethingNewIsShown } from "./pace.js";
import { tryOnce } from "./server.js";
import { $, element } from "./view.js";

const AT_FIRST = 8;
const MORE = 40;

let choose = null;
let searches = 0;

// The second tap on the button that opens the dialog must not pick what has appeared under the finger.
function pick(event, answer) {
  if (event.detail > 0 && !isDeliberate()) return;
  $("picker").close();
  choose(answer);
}

function button({ answer, text }) {
  const example = text ? [element("span", "aside", `For example: ${text}`)] : [];
  const made = element("button", "", element("span", "", answer), ...example);
  return Object.assign(made, { dir: "auto", onclick: (event) => pick(event, answer) });
}

function counted({ answers, total }) {
  if (!total) return "No answer or example question has these words.";
  if (answers.length < total) return `${answers.length} of ${total.toLocaleString("en")} answers. Type to narrow them down.`;
  return total === 1 ? "1 answer" : `${total} answers`;
}

// Returns whether the list shows this search.
async function search(count = AT_FIRST) {
  const number = ++searches;
  const found = await tryOnce("answers", { typed: $("search").value, count }).catch(() => null);
  if (number !== searches || !$("picker").open) return false;
  $("found").textContent = found ? counted(found) : "The answers cannot be fetched just now. Type again to retry.";
  $("answers").replaceChildren(...(found?.answers.map(button) ?? []));
  $("more").hidden = !found || found.answers.length === found.total;
  return true;
}

export function openPicker(row, onChoice) {
  choose = onChoice;
  $("asked").textContent = row.text ?? "";
  $("search").value = "";
  $("found").textContent = "Searching…";
  $("answers").replaceChildren();
  $("more").hidden = true;
  $("picker").showModal();
  $("search").focus();
  somethingNewIsShown();
  search();
}

$("search").oninput = () => search();
$("search").onkeydown = async (event) => {
  if (event.key !== "Enter" || event.isComposing || event.repeat || !(await search())) return;
  const buttons = $("answers").children;
  if (buttons.length === 1) buttons[0].click();
  else buttons[0]?.focus();
};
$("more").onclick = async () => {
  const shown = $("answers").children.length;
  if (await search(shown + MORE)) $("answers").children[shown]?.focus();
};
$("no-answer").onclick = (event) => pick(event, "");
$("cancel").onclick = () => $("picker").close();
