// DOM helpers. Strings are always inserted as text nodes, never parsed as HTML.

/**
 * Create an element, in the style of hyperscript.
 * @param {string} selector A tag name followed by classes, such as "p.muted". The default tag is "div".
 * @param {object} [attributes] Keys that start with "on" add event listeners. False and null values are omitted.
 * @param {...*} children As in `setChildren`.
 * @returns {HTMLElement}
 */
export function h(selector, attributes = {}, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName || "div");
  element.classList.add(...classNames);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value === true) element.setAttribute(key, "");
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  setChildren(element, ...children);
  return element;
}

/** Replace the children of `element` with nodes, strings or arrays of those. False and null are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
}

/** Set the text of `element` only if it differs, so that screen readers do not announce it again. */
export function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

/** Wrap `render` so that a call is skipped if its arguments have the same JSON as those of the previous call. */
export function skipIfUnchanged(render) {
  let previousKey;
  return (...args) => {
    const key = JSON.stringify(args);
    if (key === previousKey) return;
    previousKey = key;
    render(...args);
  };
}
