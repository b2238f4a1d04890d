// Renders or parses one POML document after another, on behalf of `node_process.py`.
//
// A request is a line of JSON on stdin, which is a socket. POML writes to stdout and stderr as it
// always does, and a line of JSON on the socket then says that it is done.

const fs = require("node:fs");
const Module = require("node:module");
const readline = require("node:readline");
const { Worker } = require("node:worker_threads");

const [bundle, parent, idleSeconds] = process.argv.slice(2);

/** Exit when the parent does. A worker thread checks, since a document may block the main one. */
function endWithParent() {
  const check = `process.ppid === ${parent} || process.kill(-process.pid, "SIGKILL")`;
  new Worker(`setInterval(() => ${check}, 500)`, { eval: true }).unref();
}

/** Load POML's modules. The bundle exports nothing and renders on load, so its end is cut off. */
function loadPoml() {
  const bytes = fs.readFileSync(bundle);
  const modules = bytes.subarray(0, bytes.lastIndexOf("var __webpack_exports__ = "));
  const poml = new Module(bundle);
  poml.filename = bundle;
  poml.paths = Module._nodeModulePaths(bundle);
  poml._compile(`module.exports = ${modules} return __webpack_require__ })()`, bundle);
  Module.flushCompileCache();
  const part = (name) => poml.exports(`./packages/poml/${name}`);
  return { ...part("index.ts"), ...part("base.tsx"), ...part("file.tsx") };
}

/** List the state that an expression can change: globals, their members, variables and timers. */
function globalState() {
  const members = (holder) =>
    Reflect.ownKeys(Object(holder)).map((key) => Object.getOwnPropertyDescriptor(holder, key).value);
  const globals = members(globalThis).filter((value) => Object(value) === value);
  const holders = [globalThis, ...globals, ...globals.map((value) => value.prototype)];
  const timers = process.getActiveResourcesInfo().filter((kind) => kind === "Timeout");
  return [...holders.flatMap(members), JSON.stringify(process.env), timers.length];
}

/** Convert an element or a text of POML's syntax tree to a `PomlNode` of `node_process.py`. */
function outline(poml, { name, text, position, syntax, attributes, subElements, textContents }) {
  if (!name) return { line: position.startLine, text: text ?? "" };
  const listed = (tag) => poml.findComponentByAliasOrUndefined(tag)?.parameters().map((p) => p.name);
  // A component also takes the attributes of those that it is built on, without listing them all.
  const bases = listed(name)?.includes("caption") ? ["p", "span", "cp"] : ["p", "span"];
  return {
    line: position.startLine,
    tag: name,
    end_tag: syntax.isSelfClosing ? name : syntax.closeName?.image,
    end_line: syntax.closeName?.startLine,
    attributes: Object.fromEntries(attributes.map(({ key, value }) => [key, value ?? ""])),
    allowed_attributes: listed(name)?.length ? [name, ...bases].flatMap(listed) : [],
    children: [...subElements, ...textContents]
      .sort((a, b) => a.position.startOffset - b.position.startOffset)
      .map((child) => outline(poml, child)),
  };
}

async function answer(poml, { parse, file, contextFile, cwd = "/" }) {
  try {
    process.chdir(cwd);
    if (file) await poml.commandLine({ file, contextFile, trim: true });
    else console.log(JSON.stringify(outline(poml, new poml.PomlFile(parse).ast.rootElement)));
    return true;
  } catch (error) {
    console.error(error);
    return false;
  } finally {
    poml.BufferCollection.clear();
    poml.ErrorCollection.clear();
    process.chdir("/");
  }
}

async function serve(poml) {
  let idle;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    clearTimeout(idle);
    const before = globalState();
    const ok = await answer(poml, JSON.parse(line));
    const after = globalState();
    const clean =
      after.length === before.length && after.every((value, n) => Object.is(value, before[n]));
    fs.writeSync(0, `${JSON.stringify({ ok, clean })}\n`);
    idle = setTimeout(process.exit, idleSeconds * 1000);
  }
  process.exit();
}

// React takes a stack trace for each element, which is a third of a render.
Error.stackTraceLimit = 1;
endWithParent();
serve(loadPoml());
