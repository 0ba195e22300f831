// The page's data, and the ways of moving through it. Values are only looked up here, never computed.
import { byId } from "./elements.js";

/** @import { History, Instruction, Position, Report } from "./trace.d.ts" */

/** @type {Report} */
export const report = JSON.parse(byId("report").textContent);
/** @type {History[]} */
export const histories = JSON.parse(byId("histories").textContent);

export const links = report.answer.filter((part) => typeof part !== "string");

/** @type {(mask: number, lane: number) => boolean} */
export const hasLane = (mask, lane) => ((mask >>> lane) & 1) === 1;

/** @type {(history: History, step: number) => Instruction | undefined} */
export const instructionAt = (history, step) => history.code[history.steps[step].instruction ?? -1];

/** @type {(history: History, step: number) => boolean} */
export const isFault = (history, step) => history.endsAtFault && step === history.steps.length - 1;

/**
 * Hexadecimal digits, or none where the value is unknown.
 * @type {(history: History, row: number, lane: number) => string}
 */
export function getCell(history, row, lane) {
  const cells = history.rows[row].split(",");
  return cells[cells.length === 1 ? 0 : lane];
}

/** @type {(history: History, name: string, step: number) => number | undefined} */
export const findRegisterRow = (history, name, step) =>
  history.registers.find((register) => register.name === name)?.changes.findLast(([from]) => from <= step)?.[1];

/** @type {(history: History, list: number) => [string, string][]} */
export function getPairs(history, list) {
  const texts = history.lists[list].map((id) => history.texts[id]);
  return Array.from({ length: texts.length / 2 }, (_, index) => [texts[2 * index], texts[2 * index + 1]]);
}

/**
 * Nothing where the page does not hold that lane's.
 * @type {(history: History, step: number, lane: number) => [string, string][] | undefined}
 */
export function getVariables(history, step, lane) {
  const { variables, laneVariables } = history.steps[step];
  const list = lane === history.lane || !history.hasVariables ? variables : laneVariables?.[lane];
  return list === undefined ? undefined : getPairs(history, list);
}

/**
 * The first step of the next or previous line that the lane runs, or else the edge of the window.
 * @type {(at: Position, direction: number) => number}
 */
function findAdjacentLine({ history: index, step, lane }, direction) {
  const history = histories[index];
  const own = [...history.steps.keys()].filter((each) => hasLane(history.steps[each].active, lane));
  const lineAt = (/** @type {number} */ each) => String(instructionAt(history, each)?.source ?? each);
  const starts = own.filter((each, order) => order === 0 || lineAt(each) !== lineAt(own[order - 1]));
  if (direction < 0) return starts.findLast((each) => each < step) ?? 0;
  return starts.find((each) => each > step) ?? history.steps.length - 1;
}

/** @type {Record<string, (at: Position) => Partial<Position>>} */
export const moves = {
  first: () => ({ step: 0 }),
  last: () => ({ step: Infinity }),
  previous: ({ step }) => ({ step: step - 1 }),
  next: ({ step }) => ({ step: step + 1 }),
  previousLine: (at) => ({ step: findAdjacentLine(at, -1) }),
  nextLine: (at) => ({ step: findAdjacentLine(at, 1) }),
  previousLane: ({ lane }) => ({ lane: lane - 1 }),
  nextLane: ({ lane }) => ({ lane: lane + 1 }),
};

/** @type {(requested: Position) => Position} */
export function clampPosition(requested) {
  const within = (/** @type {number} */ value, /** @type {number} */ count) => Math.max(0, Math.min(value, count - 1));
  const history = within(requested.history, histories.length);
  const { steps, threads } = histories[history];
  return { history, step: within(requested.step, steps.length), lane: within(requested.lane, threads.length) };
}
