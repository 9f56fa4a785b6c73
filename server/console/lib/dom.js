// Building and updating the DOM. Children that are not nodes become text, so nothing is ever parsed as HTML.
import { stringify } from "./json.js";

const isShown = (value) => value != null && value !== false;
const shown = (children) => children.flat(Infinity).filter(isShown);

function builder(create) {
  return (selector, attributes = {}, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const element = create(tag);
    for (const [name, value] of Object.entries(attributes ?? {})) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
    }
    if (classes.length) element.classList.add(...classes);
    for (const child of shown(children)) element.append(child);
    return element;
  };
}

/** h("a.button", {href, onclick}, "text", node, [more]). Null and false are left out. */
export const h = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

export function fill(parent, ...children) {
  parent.replaceChildren(...shown(children));
}

const drawn = new WeakMap();
const identity = (control) => control.getAttribute("href") ?? control.textContent;

/** Fills `parent` only if `state` has changed, and keeps the focus, so that polling disturbs nobody. */
export function redraw(parent, state, build) {
  const signature = stringify([state]);
  if (drawn.get(parent) === signature) return;
  drawn.set(parent, signature);
  const focused = parent.contains(document.activeElement) && identity(document.activeElement);
  fill(parent, build());
  if (!focused) return;
  const controls = [...parent.querySelectorAll("a, button, summary")];
  controls.find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}

/** For a textarea: not on Shift+Enter, nor on the Enter that ends an IME composition (229, in Safari). */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  if (!event.repeat) event.target.form.requestSubmit();
}
