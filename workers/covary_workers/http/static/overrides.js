// The overrides in force, and the form that sets them.

import { get } from "./api.js";
import { opener } from "./details.js";
import { $, el, fill, inert, spelled, table } from "./dom.js";
import { clock, count } from "./format.js";
import { change, oneAtATime } from "./judge.js";
import { holdIfRead } from "./lists.js";

const MOST = 200;
const COVERS = { url: "this URL", prefix: "the path", domain: "the domain", range: "the addresses" };

let [version, rules] = [null, []];
let unconfirmed = null;

/** There may be thousands, so they are fetched only after a command. */
export async function fetchOverrides({ controls, runtime }, { events }) {
  const command = events.findLast(({ kind }) => kind === "command");
  const now = [runtime.started, controls.overrides, command?.round].join();
  if (now !== version) [rules, version] = [await get("api/overrides?details=true"), now];
}

export function showOverrides(asked = false) {
  if (holdIfRead($("rules")) && !asked) return;
  const more = rules.length - MOST;
  fill(
    $("rules"),
    rules.length > 0 &&
      table(
        [["Name", "rest"], ["Action"], ["Covers"], ["Until"], [""]],
        rules.slice(0, MOST).map(row),
      ),
    !rules.length && el("small", "None is in force."),
    more > 0 && el("small", `And ${count(more)} more: run `, el("code", "covary override list")),
  );
}

function row({ action, kind, value, time, author, note, expires }) {
  const remove = el("button.plain.remove", "Remove");
  Object.assign(remove.dataset, { kind, value });
  const by = author && `by ${author}, ${clock(time)}${note ? `: ${note}` : ""}`;
  return [
    el("div", opener(value), by && el("small.under", spelled(by))),
    el(action === "block" ? "span.bad" : "span.good", action),
    COVERS[kind],
    expires && clock(expires),
    remove,
  ];
}

async function send(request) {
  unconfirmed = null;
  $("confirm").hidden = true;
  try {
    await change("api/overrides", request);
  } catch (error) {
    if (error.status !== 409) throw error;
    unconfirmed = request;
    $("confirm").hidden = false;
    return fill($("override-outcome"), el("span.warn", spelled(`Not done yet: ${error.message}.`)));
  }
  const { action, values } = request;
  const done = { allow: "Allowed ", block: "Blocked ", remove: "Removed " }[action];
  fill($("override-outcome"), done, values[1] ? `${count(values.length)} names` : inert(values[0]));
  const typed = $("override-value").value.trim(); // the next one may be half written by now
  if (action !== "remove" && (!typed || typed === values[0])) $("override").reset();
  rules = await get("api/overrides?details=true");
  showOverrides(true);
}

async function asked(action) {
  const [file] = $("override-file").files;
  const lines = file ? (await file.text()).split("\n") : [];
  const values = [$("override-value").value, ...lines.map((it) => it.replace(/(^|\s)#.*/s, ""))]
    .map((it) => it.trim())
    .filter(Boolean);
  if (!values.length) throw new Error("give a name or a file");
  const [note, expires] = [$("override-note").value, $("override-expires").value || null];
  return { action, values, note, expires };
}

export function offerOverrides() {
  const run = (work) => oneAtATime($("override"), $("override-outcome"), work);
  // Enter in a field does nothing, since neither action is a safe default.
  $("override").addEventListener("submit", (event) => event.preventDefault());
  for (const action of ["allow", "block"]) {
    $(action).addEventListener("click", () => run(async () => send(await asked(action))));
  }
  $("confirm").addEventListener("click", () => run(() => send({ ...unconfirmed, confirmed: true })));
  $("rules").addEventListener("click", ({ target }) => {
    const { kind, value } = target.dataset;
    if (kind) run(() => send({ action: "remove", kind, values: [value] }));
  });
}
