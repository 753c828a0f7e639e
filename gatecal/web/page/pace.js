// A press counts only once the row has been on show for a moment, so that a double tap cannot label the next one.

const TO_SEE_MS = 500;
const QUIET_MS = 300; // A burst of presses is one press, however long it lasts.

let waits = 0;

function wait(ms) {
  const show = () => document.getElementById("keys").setAttribute("aria-busy", waits > 0);
  waits += 1;
  show();
  setTimeout(() => {
    waits -= 1;
    show();
  }, ms);
}

export const somethingNewIsShown = () => wait(TO_SEE_MS);

export function isDeliberate() {
  if (waits === 0) return true;
  wait(QUIET_MS);
  return false;
}

// Enter that is held down would click the focused button again and again.
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault(), true);
