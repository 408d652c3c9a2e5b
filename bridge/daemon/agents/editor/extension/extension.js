// Lets the cursor-bridge daemon run a fixed list of Cursor's commands in this window.
// One JSON line in and one out for each connection, on a socket that only this user can reach.
const crypto = require("crypto");
const fs = require("fs");
const net = require("net");
const os = require("os");
const path = require("path");
const vscode = require("vscode");

const PROTOCOL = 2; // raise it, and the daemon's, whenever a request or an answer changes
const COMMANDS = {
  open: "composer.openComposer",
  focus: "composer.focusComposer",
  selected: "composer.getOrderedSelectedComposerIds",
  create: "composer.createNew",
  cancel: "composer.cancelChat",
  accept: "composer.acceptPendingFromNotification",
  reject: "composer.rejectPendingFromNotification",
};
const MAX_REQUEST_LENGTH = 4 << 20;
const MAX_SOCKET_PATH_BYTES = 100;

const run = (name, ...args) => vscode.commands.executeCommand(COMMANDS[name], ...args);
const place = (uri) => (uri.scheme === "file" ? uri.fsPath : uri.toString());
const folders = () => (vscode.workspace.workspaceFolders ?? []).map((folder) => place(folder.uri));
const workspace = () => (vscode.workspace.workspaceFile ? place(vscode.workspace.workspaceFile) : folders()[0]);

let lacks = Object.values(COMMANDS);

async function selected() {
  const ids = await run("selected").then(undefined, () => null);
  return Array.isArray(ids) ? ids.filter((id) => typeof id === "string") : null;
}

async function create(text, { model, mode }) {
  const before = await selected();
  const partialState = { text, richText: text, unifiedMode: mode ? String(mode) : "agent" };
  if (model) {
    const name = String(model);
    partialState.modelConfig = { modelName: name, maxMode: false, selectedModels: [{ modelId: name, parameters: [] }] };
  }
  const made = await run("create", { partialState, openInNewTab: true, autoSubmit: true });
  if (typeof made?.composerId === "string") return made.composerId;
  for (let tries = 0; before && tries < 20; tries++) {
    const added = ((await selected()) ?? []).filter((id) => !before.includes(id));
    if (added.length) return added.length === 1 ? added[0] : null;
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  return null;
}

// Each request, after the name of the one text field that it needs.
const REQUESTS = {
  state: [null, async () => {
    if (lacks.length) {
      const known = new Set(await vscode.commands.getCommands(true)); // some are registered late
      lacks = lacks.filter((command) => !known.has(command));
    }
    return { workspace: workspace(), folders: folders(), lacks, focused: vscode.window.state.focused };
  }],
  selected: [null, async () => ({ workspace: workspace(), selected: await selected() })],
  inEditor: ["text", async (text) => {
    await vscode.commands.getCommands(true); // always a round trip to the window, behind which its edits arrive
    const holds = ({ document }) => document.getText().replaceAll("\r", "").trim() === text.trim();
    return { in_editor: vscode.window.visibleTextEditors.some(holds) };
  }],
  open: ["id", async (id) => {
    await run("open", id, { focusMainInputBox: true });
    await run("focus", id);
  }],
  create: ["text", async (text, message) => ({ created: await create(text, message) })],
  cancel: ["id", async (id) => void (await run("cancel", id))],
  accept: ["id", async (id) => void (await run("accept", id))],
  reject: ["id", async (id) => void (await run("reject", id))],
};

async function answer(line, token) {
  let message;
  try {
    message = JSON.parse(line);
  } catch {
    return { refused: "That is not JSON." };
  }
  if (message?.token !== token) return { refused: "That is not this window's token." };
  if (typeof message.request !== "string" || !Object.hasOwn(REQUESTS, message.request)) {
    return { refused: "The companion does not know that request. Run `cursor-bridge install`, then reload Cursor." };
  }
  if (!(Date.now() <= message.notAfter)) return { refused: "Cursor was busy for too long. Try again." };
  const [field, handle] = REQUESTS[message.request];
  // With no id, Cursor's commands would act on whichever chat is selected.
  if (field && !(typeof message[field] === "string" && message[field])) return { refused: `The ${field} is missing.` };
  try {
    return (await handle(message[field], message)) ?? {};
  } catch (error) {
    return { failed: `Cursor reported an error: ${error?.message ?? error}` };
  }
}

function serve(connection, token) {
  let received = "";
  connection.setEncoding("utf8").setTimeout(30000, () => connection.destroy());
  connection.on("error", () => connection.destroy());
  connection.on("data", async function collect(chunk) {
    received += chunk;
    if (received.length > MAX_REQUEST_LENGTH) return connection.destroy();
    if (!chunk.includes("\n")) return;
    connection.off("data", collect);
    connection.end(JSON.stringify(await answer(received.split("\n", 1)[0], token)) + "\n");
  });
}

exports.activate = async (context) => {
  const { folder } = JSON.parse(fs.readFileSync(path.join(context.extensionPath, "settings.json"), "utf8"));
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  fs.chmodSync(folder, 0o700);
  const name = `${Date.now().toString(36)}-${crypto.randomBytes(4).toString("hex")}`; // sorts by age
  const note = path.join(folder, `${name}.json`);
  const leftovers = [note];
  const token = crypto.randomBytes(16).toString("hex"); // a Windows pipe has no folder to guard it

  let socket = path.join(folder, `${name}.sock`);
  if (process.platform === "win32") {
    socket = `\\\\.\\pipe\\cursor-bridge-${name}`;
  } else if (Buffer.byteLength(socket) > MAX_SOCKET_PATH_BYTES) {
    const short = fs.mkdtempSync(path.join(os.tmpdir(), "cursor-bridge-"));
    leftovers.push(short);
    socket = path.join(short, "s");
  }
  const server = net.createServer((connection) => serve(connection, token));
  await new Promise((resolve, reject) => server.on("error", reject).listen(socket, resolve));
  if (process.platform !== "win32") fs.chmodSync(socket, 0o600);
  fs.writeFileSync(note, JSON.stringify({ protocol: PROTOCOL, pid: process.pid, socket, token }), { mode: 0o600 });

  context.subscriptions.push({
    dispose() {
      server.close();
      for (const leftover of leftovers) fs.rmSync(leftover, { recursive: true, force: true });
    },
  });
};
