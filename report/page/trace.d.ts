// What page.cpp writes into the page. All text is plain text, and a mask has a bit for each lane.

/** A file, as an index into Report.sources, and a line. */
export type Source = [number, number];

export interface Position {
  history: number;
  /** Into History.steps. */
  step: number;
  lane: number;
}

export interface Link {
  locationText: string;
  text: string;
  detail: string;
  machineCode: string;
  finding: boolean;
  source: Source | null;
  position?: Position;
}

export interface Call {
  kind: string;
  text: string;
  locationText: string;
  source: Source | null;
  stream: number;
  skipped: string;
  faulted: boolean;
  involved: boolean;
}

export interface Region {
  kind: "live" | "freed" | "host" | "gap";
  start: string;
  size: number;
  text: string;
  base: boolean;
  /** The address that faulted, and how far into the region it lies, from 0 to 1. */
  mark?: { address: string; depth: number };
}

export interface Report {
  title: string;
  failed: boolean;
  /** The lines of the text report, and the links of its chain. */
  answer: (string | Link)[];
  source: Source | null;
  facts: { name: string; value: string }[];
  lacks: string[];
  calls: Call[];
  regions: Region[];
  /** Each piece of a line is a letter for its colour, and then its text. */
  sources: { path: string; name: string; lines: Record<number, string[] | undefined> }[];
}

export interface Instruction {
  offset: number;
  text: string;
  source: Source | null;
  reads?: string[];
  writes?: string[];
  access?: string;
  /** The offset to which it branches, within its function. */
  target?: number;
}

/** The moment before an instruction, or else the one at which the GPU was stopped. */
export interface Step {
  /** As `seek` takes it. The stopped GPU has none. */
  number?: number;
  /** Into History.code. */
  instruction?: number;
  active: number;
  executed: number;
  /** Into History.rows. */
  addresses?: number;
  /** These three are into History.lists. The first two are of History.lane. */
  variables: number;
  stack: number;
  laneVariables?: number[];
}

/** A window of one warp's steps. */
export interface History {
  title: string;
  /** How many of the warp's recorded steps come before the window, and how many it has in all. */
  first: number;
  recorded: number;
  fromEntry: boolean;
  endsAtFault: boolean;
  hasVariables: boolean;
  lane: number;
  faulted: number;
  threads: string[];
  code: Record<number, Instruction | undefined>;
  /** From each step on, the register holds that row. */
  registers: { name: string; changes: [step: number, row: number][] }[];
  steps: Step[];
  /** Hexadecimal numbers between commas: one for each lane, or one for all. An unknown one is empty. */
  rows: string[];
  /** Names and values in turn, each into `texts`. */
  lists: number[][];
  texts: string[];
}
