// Helpers for the page. Data only ever enters it as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Show a text, or hide its element if there is none. */
export function say(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

export const number = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: value < 100 ? 2 : 21 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
