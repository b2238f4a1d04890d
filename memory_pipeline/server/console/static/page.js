// Change the page in place, and tell the reader what has happened.

/** Make a node like a fresh one. What is the same stays, with its focus, selection and scroll. */
export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element) || old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "aria-busy") continue; // These are the reader's doing.
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, at) => (olds[at] ? morph(olds[at], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

/** Take the element with this id from a page that the server has rendered. */
export function take(id, html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById(id);
  localTimes(fresh);
  morph(document.getElementById(id), fresh);
}

export function localTimes(within) {
  const style = { dateStyle: "medium", timeStyle: "short" };
  for (const time of within.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, style);
  }
}

/** A message quotes commands and names in backticks. */
export function say(element, message) {
  const code = (text) => Object.assign(document.createElement("code"), { textContent: text });
  element.replaceChildren(...message.split(/`([^`\n]+)`/).map((one, n) => (n % 2 ? code(one) : one)));
}

let fading;

/** With no `seconds`, it stays until the next. */
export function toast(message, seconds) {
  const element = document.getElementById("toast");
  element.textContent = message;
  clearTimeout(fading);
  if (seconds) fading = setTimeout(() => (element.textContent = ""), seconds * 1000);
}
