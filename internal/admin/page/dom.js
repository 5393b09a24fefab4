// Builds elements. Text from clients enters the page only as text nodes, through these.

/** @typedef {Node | string | false | undefined | Child[]} Child */

/** @param {Element} node @param {Record<string, string | number>} attributes @param {Child[]} children */
export function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** @param {string} selector a tag and its classes, as in "p.dim" @param {...Child} children */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") }, children);
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...Child} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes parent's children equal to wanted. Elements stay where they can, and with
 * them the reader's focus, selection and scroll position.
 * @param {Node} parent @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old.nodeName !== next.nodeName || !(old instanceof Element)) old.replaceWith(next);
    else {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** @param {string} title @param {string} note @param {...Child} body */
export function card(title, note, ...body) {
  return el(`section.card.${title.split(" ").at(-1).toLowerCase()}`, el("h3", title, el("span.dim", note)), body);
}

/** The keys of the lists that the reader has opened. */
export const opened = new Set();

/**
 * Shows the first items of a list, and a button for the rest.
 * @param {string} key names the list from one refresh to the next
 * @param {Node[]} items @param {number} shown @param {boolean} [more] there are items beyond these
 */
export function folded(key, items, shown, more) {
  const open = opened.has(key);
  const hidden = items.length - shown;
  return [
    open ? items : items.slice(0, shown),
    hidden > 0 && fill(el("button.more"), { "data-list": key, "aria-expanded": open }, [open ? "Show fewer" : `+${hidden} more`]),
    more && (open || hidden <= 0) && el("span.dim", "and others"),
  ];
}

/** @param {string} name @param {boolean} [harmed] */
export const chip = (name, harmed) => el(harmed ? "bdi.chip.harmed" : "bdi.chip", name);
