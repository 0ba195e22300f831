// Puts the page together, and follows the keyboard, the slider and the links.
import { byId, classes, formatCount, html, show, span } from "./elements.js";
import { showCode, showLanes, showRegisters, showSource, showVariables } from "./panels.js";
import { drawCalls, drawDivergence, drawMemory } from "./pictures.js";
import { clampPosition, hasLane, histories, instructionAt, isFault, moves, report } from "./position.js";

/** @import { History, Link, Position, Source } from "./trace.d.ts" */

const slider = /** @type {HTMLInputElement} */ (byId("slider"));
const format = /** @type {HTMLSelectElement} */ (byId("format"));

/** @type {Position} */
let here = { history: -1, step: 0, lane: 0 };
let subject = "";

/** @type {(position: Position) => string} */
const formatFragment = ({ history, step, lane }) => `#at-${history}-${step}-${lane}`;
const start = () =>
  clampPosition({ history: 0, step: histories[0].endsAtFault ? Infinity : 0, lane: histories[0].lane });

/** @type {(source: Source | null, text: string, position?: Position) => HTMLElement} */
function makeLocationLink(source, text, position) {
  if (position) return html("a", { href: formatFragment(position) }, text);
  const hasText = source && histories.length > 0 && report.sources[source[0]].lines[source[1]];
  return hasText ? html("a", { href: `#line-${source.join("-")}` }, text) : span("", text);
}

/** @param {Link} link */
const makeChainRow = ({ locationText, text, detail, machineCode, finding, source, position }) =>
  html(
    "li",
    { class: classes({ finding }) },
    span("location", makeLocationLink(source, locationText || (position ? "this step" : ""), position)),
    html("div", {}, machineCode && span("machine", machineCode), span("text", text), detail && span("detail", detail)),
  );

/** @param {string} line Of the text report, in which three spaces separate a source location from its text. */
function paragraph(line) {
  const [, sourceLocation, quote] = /^(.*?\S) {3}(\S.*)$/s.exec(line.trim()) ?? [];
  const kind = classes({ pause: line === "", inner: line.startsWith("    "), heading: line.endsWith(":") && !quote });
  return html(
    "p",
    { class: kind },
    ...(quote ? [span("where", sourceLocation), " ", html("code", {}, quote)] : [line.trim()]),
  );
}

function showDiagnosis() {
  const answer = byId("answer");
  for (const part of report.answer) {
    if (typeof part === "string") {
      answer.append(paragraph(part));
      continue;
    }
    if (!answer.lastElementChild?.matches(".chain")) answer.append(html("ol", { class: "chain" }));
    answer.lastElementChild?.append(makeChainRow(part));
  }
}

/** @param {History} history */
function describeWindow({ steps, first, recorded, fromEntry, endsAtFault }) {
  const held = steps.filter((step) => step.number !== undefined).length;
  if (held === 0) return "No steps of this warp were recorded: this is its state when the GPU was stopped.";
  const suffix = fromEntry ? "" : " Its earlier steps were not retained.";
  if (first === 0 && (endsAtFault || held === recorded))
    return `This page holds all ${formatCount(held, "recorded step")} of the warp${endsAtFault ? " up to the fault" : ""}.${suffix}`;
  const range = [first + 1, first + held].map((number) => number.toLocaleString("en")).join(" to ");
  return `This page holds steps ${range} of the warp's ${formatCount(recorded, "recorded step")}; cudarr replay has them all.${suffix}`;
}

/** @param {number} index */
function showHistory(index) {
  const history = histories[index];
  show(
    "warp",
    history.title,
    index > 0 && html("a", { href: formatFragment(start()), class: "tag" }, "back to the fault"),
  );
  show("divergence", ...drawDivergence(index));
  show("window", describeWindow(history));
  show("last", !history.endsAtFault ? "Last" : history.steps.at(-1)?.number === undefined ? "Stop" : "Fault");
  byId("replay").classList.toggle("still", history.steps.length === 1);
  slider.max = String(history.steps.length - 1);
  byId("time").style.setProperty("--steps", String(history.steps.length));
}

/** @type {(history: History, at: Position) => string} */
function describeStep(history, { step, lane }) {
  const { number, active, executed } = history.steps[step];
  if (number === undefined) return `Where the GPU was stopped, lane ${lane}`;
  const fault = isFault(history, step) && hasLane(history.faulted, lane);
  const state = !hasLane(active, lane) ? "is inactive" : !hasLane(executed, lane) ? "is predicated off" : "runs it";
  return `Before step ${number} of the trace: lane ${lane} ${fault ? "faults here" : state}`;
}

/** @param {Partial<Position>} change */
function go(change = {}) {
  const next = clampPosition({ ...here, ...change });
  if (next.history !== here.history) showHistory(next.history);
  here = next;
  const history = histories[here.history];
  const view = { ...here, history, subject, format: format.value };
  slider.value = String(here.step);
  byId("time").style.setProperty("--step", String(here.step));
  byId("time").style.setProperty("--lane", String(here.lane));
  show("status", describeStep(history, here));
  const bad = isFault(history, here.step);
  showSource((bad && report.source) || instructionAt(history, here.step)?.source, bad);
  for (const showPanel of [showCode, showLanes, showVariables, showRegisters]) showPanel(view);
  for (const link of document.querySelectorAll(".chain a"))
    link.closest("li")?.classList.toggle("current", link.getAttribute("href") === formatFragment(here));
}

/** @param {string} fragment */
function follow(fragment) {
  const at = /^#at-(\d+)-(\d+)-(\d+)$/.exec(fragment)?.map(Number);
  const line = /^#line-(\d+)-(\d+)$/.exec(fragment)?.map(Number);
  if (at) go({ history: at[1], step: at[2], lane: at[3] });
  else if (line) showSource([line[1], line[2]], false);
  else return go(start());
  byId("source").scrollIntoView({ block: "nearest" });
}

/** @param {MouseEvent} event */
function onClick({ target }) {
  const control = target instanceof Element && target.closest("a, button");
  if (!(control instanceof HTMLElement)) return;
  const { move, lane, subject: chosen } = control.dataset;
  if (control instanceof HTMLAnchorElement) return follow(control.hash);
  if (move) return go(moves[move](here));
  if (chosen !== undefined) subject = chosen === subject ? "" : chosen;
  // The button is made anew, and its successor takes over the keyboard's focus.
  const panel = control.parentElement;
  const index = [...(panel?.children ?? [])].indexOf(control);
  go(lane === undefined ? {} : { lane: Number(lane) });
  /** @type {HTMLElement | undefined} */ (panel?.children[index])?.focus({ preventScroll: true });
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  /** @type {Record<string, string | undefined>} */
  const keys = {
    ArrowLeft: event.shiftKey ? "previousLine" : "previous",
    ArrowRight: event.shiftKey ? "nextLine" : "next",
    Home: "first",
    End: "last",
    "[": "previousLane",
    "]": "nextLane",
  };
  const move = keys[event.key];
  // On many keyboards a bracket is typed with Alt.
  if (!move || event.target === format || event.metaKey || ((event.altKey || event.ctrlKey) && event.key.length > 1))
    return;
  event.preventDefault();
  go(moves[move](here));
}

/** @param {PointerEvent} event */
function onPointer({ buttons, clientX }) {
  const { left, width } = byId("divergence").getBoundingClientRect();
  if (buttons === 1) go({ step: Math.floor(((clientX - left) / width) * histories[here.history].steps.length) });
}

document.title = report.title;
show("title", report.title);
show("facts", ...report.facts.map(({ name, value }) => span("", span("name", name), " ", value)));
showDiagnosis();
show("regions", ...drawMemory());
show("calls", ...drawCalls(makeLocationLink));
show("lacks", ...report.lacks.map((text) => html("li", {}, text)));
byId("title").classList.toggle("bad", report.failed);
byId("memory").hidden = report.regions.length === 0;
byId("host").hidden = report.calls.length === 0;
byId("gaps").hidden = report.lacks.length === 0;
byId("replay").hidden = histories.length === 0;
document.querySelector("main")?.removeAttribute("hidden");

if (histories.length > 0) {
  go(start());
  follow(location.hash);
  addEventListener("hashchange", () => follow(location.hash));
  addEventListener("click", onClick);
  addEventListener("keydown", onKey);
  slider.addEventListener("input", () => go({ step: slider.valueAsNumber }));
  format.addEventListener("change", () => go());
  byId("divergence").addEventListener("pointerdown", onPointer);
  byId("divergence").addEventListener("pointermove", onPointer);
}
