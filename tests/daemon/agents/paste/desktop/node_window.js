// Runs the real extension.js with a stand-in for the `vscode` module, whose every answer comes from the test.
const Module = require("module");
const readline = require("readline");

const { extensionPath, folders, workspaceFile } = JSON.parse(process.argv[2]);
const waiting = new Map();
let calls = 0;

const report = (message) => process.stdout.write(JSON.stringify(message) + "\n");
const ask = (command, ...args) => new Promise((resolve, reject) => {
  waiting.set(++calls, { resolve, reject });
  report({ call: calls, command, args });
});
const uri = (place) => ({ scheme: place.includes("://") ? "vscode-remote" : "file", fsPath: place, toString: () => place });

const vscode = {
  commands: { executeCommand: ask, getCommands: () => ask("getCommands") },
  window: { state: { focused: true }, visibleTextEditors: [] },
  workspace: {
    workspaceFolders: folders.length ? folders.map((folder) => ({ uri: uri(folder) })) : undefined,
    workspaceFile: workspaceFile ? uri(workspaceFile) : undefined,
  },
};
const load = Module._load;
Module._load = (name, ...rest) => (name === "vscode" ? vscode : load(name, ...rest));

const context = { extensionPath, subscriptions: [] };
readline.createInterface({ input: process.stdin })
  .on("line", (line) => {
    const { call, result, error } = JSON.parse(line);
    if (error) waiting.get(call).reject(new Error(error));
    else waiting.get(call).resolve(result);
  })
  .on("close", () => {
    for (const subscription of context.subscriptions) subscription.dispose();
    process.exit();
  });
require(`${extensionPath}/extension.js`).activate(context).then(() => report("active"));
