// Builds elements. Strings only ever become text nodes, so nothing from a feed can be markup.

export const $ = (id) => document.getElementById(id);

/** `el("td.number.bad", "12")`. Children that are null or false are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  element.append(...present(children));
  return element;
}

/** Replaces the children, unless nothing has changed or the reader is selecting text in them. */
export function fill(element, ...children) {
  const selection = getSelection();
  if (!selection.isCollapsed && element.contains(selection.anchorNode)) return;
  const fresh = element.cloneNode(false);
  fresh.append(...present(children));
  if (!fresh.isEqualNode(element)) element.replaceChildren(...fresh.childNodes);
}

const present = (children) => children.flat().filter((child) => child != null && child !== false);

// Controls, direction marks, line breaks, and whatever else is drawn as nothing.
const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

export const spelled = (text) =>
  text.replace(UNSEEN, (c) => `\\u{${c.codePointAt(0).toString(16).toUpperCase()}}`);

/** Text from a feed, on one line and in the order of its characters, whatever their script. */
export function inert(text) {
  const element = el("bdo.feed", spelled(text));
  element.dir = "ltr";
  element.title = element.textContent;
  return element;
}

/** A coloured segment that fills `share` (0 to 1) of a bar. */
export function part(share, tone) {
  const element = el(`i.${tone}`);
  element.style.width = `${100 * Math.min(share, 1)}%`;
  return element;
}

export const bar = (share, tone) => el("span.bar", part(share, tone));

/** Headings are `[text, class]`, and the class goes on the whole column. */
export function table(headings, rows, whenEmpty) {
  if (!rows.length) return el("p.empty", whenEmpty);
  const line = (tag, cells) =>
    el(
      "tr",
      cells.map((c, i) => el(`${tag}.${headings[i][1] ?? ""}`, c)),
    );
  const head = el(
    "thead",
    line(
      "th",
      headings.map(([text]) => text),
    ),
  );
  return el(
    "table",
    head,
    el(
      "tbody",
      rows.map((cells) => line("td", cells)),
    ),
  );
}

/** The value of a colour in style.css, for a canvas. */
export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
