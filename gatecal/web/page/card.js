// Draws a row.
import { element } from "./view.js";

const KEYED_PASSAGES = 9; // Whoever typed "10" would choose the first.

function paragraph(className, text) {
  return Object.assign(element("p", className, text), { dir: "auto" });
}

function titled(title, text, className = "large") {
  return text ? [element("h3", "", title), paragraph(className, text)] : [];
}

function side(pieces) {
  const parts = pieces.filter(([text]) => text).map(([text, differs]) => (differs ? element("mark", "", text) : text));
  return Object.assign(element("td", "", ...(parts.length ? parts : ["–"])), { dir: "auto" });
}

function twoRecords(compared) {
  const heading = (name) => Object.assign(element("th", "", name), { scope: "row" });
  const lines = compared.map(({ name, sides }) => element("tr", "", heading(name), ...sides.map(side)));
  return [element("h2", "", "Are these the same?"), element("table", "", ...lines)];
}

function requestAndAnswer(row) {
  const served = row.served_answer
    ? [...titled("The gate's answer", row.served_answer), ...titled("Because it is like this question", row.nearest, "")]
    : titled("The gate's match", row.nearest);
  const sides = element("div", "sides", element("div", "", ...titled("Request", row.text)), element("div", "", ...served));
  return [element("h2", "", served.length ? "Is this answer right?" : "Is it right to accept this?"), sides];
}

function questionAndPassages(row, choose) {
  const buttons = row.passages.map((text, place) => {
    const key = place < KEYED_PASSAGES ? element("kbd", "", place + 1) : element("kbd", "keyless", "\u2007");
    const button = element("button", "passage", key, paragraph("", text));
    return Object.assign(button, { id: `passage-${place + 1}`, onclick: () => choose(String(place + 1)) });
  });
  const question = buttons.length > 1 ? `Which of ${buttons.length} passages answers this?` : "Does this passage answer it?";
  return [element("h2", "", question), paragraph("large", row.text), ...buttons];
}

function subject(row, choose) {
  if (row.passages.length) return questionAndPassages(row, choose);
  return row.compared.length ? twoRecords(row.compared) : requestAndAnswer(row);
}

function opinions(row, person) {
  const lines = row.opinions.map(([by, label]) => paragraph("", `${by === person ? "You" : by} said: ${wordFor(row, label)}`));
  const isAParty = row.opinions.some(([by, label]) => by === person && label !== "skipped");
  if (isAParty && row.opinions.some(([by, label]) => by !== person && label !== "skipped")) {
    lines.push(paragraph("aside", "You can settle this by changing your mind. If you keep your answer, it stays open for the others."));
  }
  return lines.length ? [element("div", "opinions", ...lines)] : [];
}

// Returns what a label is called for this kind of row.
export function wordFor(row, label) {
  if (label === "skipped") return "Skip";
  if (row.passages.length) return label === "right" ? "A passage answers it" : "None of these";
  if (row.compared.length) return label === "right" ? "Same" : "Different";
  return label === "right" ? "Right" : "Wrong";
}

// Returns a line by which the labeller knows the row again.
export function gist(row) {
  const field = row.compared.find(({ name }) => name !== "id") ?? row.compared[0];
  const sides = field?.sides.map((pieces) => pieces.map(([text]) => text).join("").slice(0, 100));
  return (sides?.join(" / ") ?? (row.text || row.others.map((cell) => cell.join(": ")).join(", "))).slice(0, 200);
}

export function card(row, person, choose) {
  const isBare = !row.compared.length && !row.text;
  return [
    ...subject(row, choose),
    ...row.others.flatMap(([name, value]) => (isBare ? titled(name, value) : [paragraph("aside", `${name}: ${value}`)])),
    ...opinions(row, person),
  ];
}
