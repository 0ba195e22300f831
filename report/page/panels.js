// What is shown of one step: source, machine code, lanes, variables and registers.
import { byId, classes, html, show, span } from "./elements.js";
import {
  getCell,
  hasLane,
  instructionAt,
  isFault,
  getPairs,
  findRegisterRow,
  report,
  getVariables,
} from "./position.js";

/** @import { History, Source } from "./trace.d.ts" */
/**
 * @typedef {object} View
 * @property {History} history
 * @property {number} step
 * @property {number} lane
 * @property {string} subject What the lanes show: "$R4", a variable's name, or empty for what the step is about.
 * @property {string} format
 */

const unknown = "?";

/** @param {string} text */
const makeNote = (text) => html("p", { class: "note" }, text);

/** @type {(digits: string, format: string, name?: string) => string} */
function formatValue(digits, format, name = "") {
  if (digits === "") return unknown;
  if (/^U?P/.test(name)) return digits;
  if (format === "hex") return `0x${digits}`;
  const bits = Int32Array.of(parseInt(digits, 16));
  return String(format === "int" ? bits[0] : Number(new Float32Array(bits.buffer)[0].toPrecision(7)));
}

/**
 * Fills a listing with runs of numbered rows, and brings its current row into view.
 * @type {(id: string, numbers: number[], current: number, row: (number: number) => HTMLElement) => void}
 */
function showListing(id, numbers, current, row) {
  const near = numbers.filter((number) => Math.abs(number - current) <= 150);
  const listing = byId(id);
  const scrolled = listing.scrollTop;
  const gap = (/** @type {number} */ index) => index > 0 && near[index] > near[index - 1] + 1;
  show(id, ...near.flatMap((number, index) => [gap(index) && html("div", { class: "gap" }, "⋯"), row(number)]));
  const shown = /** @type {HTMLElement | null} */ (listing.querySelector(".current"));
  const viewFraction = ((shown?.offsetTop ?? 0) - scrolled) / listing.clientHeight;
  const centred = (shown?.offsetTop ?? 0) - (listing.clientHeight - (shown?.offsetHeight ?? 0)) / 2;
  listing.scrollTop = viewFraction > 0.15 && viewFraction < 0.75 ? scrolled : centred;
}

/** @type {(source: Source | null | undefined, bad: boolean) => void} */
export function showSource(source, bad) {
  const file = source && report.sources[source[0]];
  show("file", file ? `${file.path}:${source[1]}` : "Source");
  if (!file) return show("source", makeNote("There is no line information here."));
  if (!file.lines[source[1]]) return show("source", makeNote("The text of this line is not in the trace."));
  showListing("source", Object.keys(file.lines).map(Number), source[1], (number) =>
    html(
      "div",
      { class: classes({ current: number === source[1], bad }) },
      span("gutter", String(number)),
      ...(file.lines[number] ?? []).map((piece) => span(piece[0].trim(), piece.slice(1))),
    ),
  );
}

/** @param {View} view */
export function showCode({ history, step }) {
  const current = history.steps[step].instruction;
  if (current === undefined) return show("code", makeNote("The GPU did not say which instruction it was."));
  const line = String(history.code[current]?.source);
  const bad = isFault(history, step);
  showListing("code", Object.keys(history.code).map(Number), current, (index) => {
    const { offset = 0, text = "", source = null, target } = history.code[index] ?? {};
    const [, guard, opcode, operands] = /^(@\S+ )?(\S*)(.*)$/s.exec(text) ?? [];
    return html(
      "div",
      { class: classes({ current: index === current, bad, same: source && String(source) === line }) },
      span("gutter", `+0x${offset.toString(16)}`),
      span("n", guard),
      span("k", opcode || "(not disassembled)"),
      operands,
      target !== undefined && span("c", `  → +0x${target.toString(16)}`),
    );
  });
}

/**
 * What the lanes show, and its value in one.
 * @type {(view: View) => [title: string, value: (lane: number) => string]}
 */
function getLaneSubject({ history, step, subject, format }) {
  /** @type {(name: string, at: number) => (lane: number) => string} */
  const register = (name, at) => {
    const row = findRegisterRow(history, name, at);
    return (lane) => formatValue(row === undefined ? "" : getCell(history, row, lane), format, name);
  };
  if (subject.startsWith("$")) return [subject.slice(1), register(subject.slice(1), step)];
  if (subject !== "")
    return [subject, (lane) => getVariables(history, step, lane)?.find(([name]) => name === subject)?.[1] ?? "–"];

  const { addresses, executed } = history.steps[step];
  const { access = "", writes = [], reads = [] } = instructionAt(history, step) ?? {};
  if (addresses !== undefined && !access.startsWith("constant"))
    return [
      `the address of this ${access || "access"}`,
      (lane) =>
        hasLane(executed, lane) || getCell(history, addresses, lane)
          ? formatValue(getCell(history, addresses, lane), "hex")
          : "–",
    ];
  if (writes.length > 0 && step + 1 < history.steps.length)
    return [`${writes[0]} after this step`, register(writes[0], step + 1)];
  if (reads.length > 0) return [reads[0], register(reads[0], step)];
  return ["threadIdx", (lane) => history.threads[lane]];
}

/** @param {View} view */
export function showLanes(view) {
  const { history, step } = view;
  const { active, executed } = history.steps[step];
  const [title, value] = getLaneSubject(view);
  const values = history.threads.map((_, lane) => value(lane));
  show("subject", "All lanes: ", span("code", title));
  byId("lanes").style.setProperty("--width", `${Math.min(Math.max(...values.map((text) => text.length)), 24) + 5}ch`);
  show(
    "lanes",
    ...values.map((text, lane) =>
      html(
        "button",
        {
          "data-lane": lane,
          "aria-pressed": String(lane === view.lane),
          title: `Thread ${history.threads[lane]}: ${text}`,
          class: classes({
            ran: hasLane(executed, lane),
            idle: !hasLane(active, lane),
            bad: isFault(history, step) && hasLane(history.faulted, lane),
          }),
        },
        span("gutter", String(lane)),
        span("value", text),
      ),
    ),
  );
}

/** @type {(view: View, subject: string, name: string, value: string, marks?: object) => HTMLElement} */
const makeValueButton = (view, subject, name, value, marks = {}) =>
  html(
    "button",
    {
      "data-subject": subject,
      "aria-pressed": String(subject === view.subject),
      title: "Show it in all lanes",
      class: classes({ ...marks, absent: value === unknown || /^<(optimized out|not recorded)>$/.test(value) }),
    },
    span("name", name),
    span("value", value),
  );

/** @param {View} view */
export function showVariables(view) {
  const { history, step, lane } = view;
  const variables = getVariables(history, step, lane);
  const frames = lane === history.lane ? getPairs(history, history.steps[step].stack) : [];
  const held = history.hasVariables
    ? "Variables"
    : variables?.length === 0 && frames.length > 1
      ? "Calls"
      : "Arguments";
  show("thread", `${held} of thread ${history.threads[lane]}`);
  show(
    "variables",
    ...(variables ?? []).map(([name, value]) => makeValueButton(view, name, name, value)),
    !variables && makeNote(`At this step the page has only the variables of lane ${history.lane}.`),
    frames.length > 1 &&
      html(
        "ol",
        { class: "stack" },
        ...frames.map(([name, locationText]) => html("li", {}, name, " ", span("where", locationText))),
      ),
    !history.hasVariables && makeNote("Variables need the debug information of nvcc -G."),
  );
}

/** @param {View} view */
export function showRegisters(view) {
  const { history, step, lane, format } = view;
  const reads = instructionAt(history, step)?.reads ?? [];
  const cell = (/** @type {string} */ name, /** @type {number} */ at) =>
    getCell(history, findRegisterRow(history, name, at) ?? 0, lane);
  show(
    "registers-title",
    `Registers of lane ${lane}`,
    span("legend", span("read", "read here"), span("changed", "just changed"), `${unknown} not recorded`),
  );
  show(
    "registers",
    ...history.registers.map(({ name }) =>
      makeValueButton(view, `$${name}`, name, formatValue(cell(name, step), format, name), {
        read: reads.includes(name),
        changed: step > 0 && cell(name, step) !== cell(name, step - 1),
      }),
    ),
  );
}
