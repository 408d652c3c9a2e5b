const fs = require("fs");
const vscode = require("vscode");

// Not awaited: VS Code shows no view of an extension that is still activating.
exports.activate = (context) => void start(context);

async function start({ extensionPath }) {
  const run = vscode.commands.executeCommand;
  const tabs = new Set();
  let webview, onAnswer;
  const answer = () => new Promise((resolve) => (onAnswer = resolve));

  const ready = answer();
  vscode.window.registerWebviewViewProvider("chatPane", {
    resolveWebviewView(view) {
      webview = view.webview;
      webview.options = { enableScripts: true };
      webview.onDidReceiveMessage(() => onAnswer());
      webview.html = fs.readFileSync(`${extensionPath}/chat.html`, "utf8");
    },
  }, { webviewOptions: { retainContextWhenHidden: true } });
  await run("chatPane.focus");
  await ready;

  // The file has the focus before every paste, and whatever reaches it is written down at once.
  const file = vscode.Uri.joinPath(vscode.workspace.workspaceFolders[0].uri, "notes.txt");
  const showFile = () => vscode.window.showTextDocument(file);
  vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
    if (document.uri.path !== file.path || !contentChanges.length) return;
    fs.appendFileSync(`${file.fsPath}.edits`, JSON.stringify(document.getText()) + "\n");
  });
  await showFile();

  async function show(chat) {
    if (chat === "leaves-the-focus-in-the-file") return;
    await run("chatPane.focus");
    const shown = answer();
    webview.postMessage({ chat });
    await shown;
  }
  vscode.commands.registerCommand("composer.getOrderedSelectedComposerIds", () => [...tabs]);
  vscode.commands.registerCommand("composer.focusComposer", show);
  vscode.commands.registerCommand("composer.openComposer", async (chat) => {
    tabs.add(chat);
    await showFile();
  });
}
