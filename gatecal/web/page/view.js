// Draws a row. Every text goes in as a text node.

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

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
  const lines = compared.map(({ name, sides }) => element("tr", "", element("th", "", name), ...sides.map(side)));
  return [element("h2", "", "Are these the same?"), element("table", "", ...lines)];
}

function requestAndAnswer(row) {
  const served = row.served_answer
    ? [...titled("Would be answered with", row.served_answer), ...titled("Because it is near", row.nearest, "")]
    : titled("Would be matched with", row.nearest);
  const sides = element("div", "sides", element("div", "", ...titled("Request", row.text)), element("div", "", ...served));
  return [element("h2", "", served.length ? "Is this answer right?" : "Is accepting this right?"), sides];
}

function questionAndPassages(row, choose) {
  const buttons = row.passages.map((text, place) => {
    const button = element("button", "quiet passage", element("kbd", "", place + 1), paragraph("", text));
    return Object.assign(button, { id: `passage-${place + 1}`, onclick: () => choose(String(place + 1)) });
  });
  return [element("h2", "", "Which passage answers this?"), paragraph("large", row.text), ...buttons];
}

function subject(row, choose) {
  if (row.passages?.length) return questionAndPassages(row, choose);
  return row.compared.length ? twoRecords(row.compared) : requestAndAnswer(row);
}

export function card(row, choose) {
  const isBare = !row.compared.length && !row.text;
  return [
    ...subject(row, choose),
    ...row.others.flatMap(([name, value]) => (isBare ? titled(name, value) : [paragraph("aside", `${name}: ${value}`)])),
    ...row.opinions.map(([person, label]) => paragraph("aside", `${person} said: ${label}`)),
  ];
}
