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

/** Sets the children. Only what differs is touched, so that a selection or the focus survives. */
export function fill(element, ...children) {
  patch(element, [...el("div", ...children).childNodes]);
}

function patch(parent, children) {
  for (const extra of [...parent.childNodes].slice(children.length)) extra.remove();
  children.forEach((fresh, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(fresh);
    else if (!old.cloneNode().isEqualNode(fresh.cloneNode())) old.replaceWith(fresh);
    else patch(old, [...fresh.childNodes]);
  });
}

const present = (children) => children.flat().filter((child) => child != null && child !== false);

// Controls, direction marks, line breaks, and whatever else is drawn as nothing.
const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

export const spelled = (text) =>
  text.replace(UNSEEN, (c) => `\\u{${c.codePointAt(0).toString(16).toUpperCase()}}`);

/** Text from a feed, in the order of its characters, whatever their script. */
export function inert(text) {
  const element = el("bdo.feed", spelled(text));
  element.dir = "ltr";
  return element;
}

export const sourceName = (source) => (source ? inert(source) : el("span.quiet", "(not named)"));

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
      cells.map((content, i) => {
        const cell = el(`${tag}.${headings[i][1] ?? ""}`, content);
        cell.dataset.heading = headings[i][0]; // shown beside it, where a row has to be stacked
        return cell;
      }),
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
