// The pieces that all parts of the page use. Every text goes in as a text node.

const NO_ANSWER = "The server does not answer. The page keeps trying.";

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// What has not changed is left alone, so that it keeps the focus and a screen reader does not repeat it.
export function fill(target, ...children) {
  if (element("div", "", ...children).textContent !== target.textContent) target.replaceChildren(...children);
}

export const say = (text) => fill($("notice"), text);
export const sayNoAnswer = () => say(NO_ANSWER);

export function serverAnswers() {
  if ($("notice").textContent === NO_ANSWER) say("");
}
