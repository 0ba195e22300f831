// Starts `cudarr replay --dap`, which does all the work.
import { execFile } from "node:child_process";
import { basename } from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";

/**
 * @param {vscode.Uri} [file] Without one, the user is asked.
 * @returns {Promise<void>}
 */
async function open(file) {
  file ??= (await vscode.window.showOpenDialog({ filters: { "cudarr recordings": ["cdr", "zip"] } }))?.[0];
  if (!file) return;
  await vscode.debug.startDebugging(vscode.workspace.getWorkspaceFolder(file), {
    type: "cudarr",
    request: "launch",
    name: basename(file.fsPath),
    trace: file.fsPath,
  });
}

/**
 * @param {vscode.DebugSession} session
 * @returns {Promise<vscode.DebugAdapterExecutable>}
 */
async function createDebugAdapterDescriptor(session) {
  const program = vscode.workspace.getConfiguration("cudarr").get("path", "cudarr");
  // Left to itself, VS Code ends the session without a word.
  await promisify(execFile)(program, ["--version"]).catch((/** @type {Error} */ cause) => {
    throw new Error(`Cannot run cudarr (${cause.message}). Put it on PATH, or name it in the setting cudarr.path.`);
  });
  return new vscode.DebugAdapterExecutable(program, ["replay", "--dap"], { cwd: session.workspaceFolder?.uri.fsPath });
}

/**
 * A click on a recording opens it in the debugger. The tab that the click made has nothing to show.
 * @type {vscode.CustomReadonlyEditorProvider}
 */
const editor = {
  openCustomDocument: (uri) => ({ uri, dispose() {} }),
  resolveCustomEditor(document, tab) {
    void open(document.uri).finally(() => tab.dispose());
  },
};

/**
 * @param {vscode.ExtensionContext} context
 * @returns {void}
 */
export function activate(context) {
  context.subscriptions.push(
    vscode.commands.registerCommand("cudarr.open", open),
    vscode.debug.registerDebugAdapterDescriptorFactory("cudarr", { createDebugAdapterDescriptor }),
    vscode.window.registerCustomEditorProvider("cudarr.recording", editor),
  );
}
