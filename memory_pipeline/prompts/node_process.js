// Runs POML's command line for one request after another. `resident.py` is the other end.
//
// A request is a line of JSON on stdin, which is a socket. POML writes to stdout and stderr as it
// always does, and a line of JSON on the socket then says that it is done.

const fs = require("node:fs");
const Module = require("node:module");
const readline = require("node:readline");
const { Worker } = require("node:worker_threads");

const [bundle, parent, idleSeconds] = process.argv.slice(2);

/** In a thread of its own, since a document may keep this one busy for ever. */
function endWithParent() {
  const look = `process.ppid === ${parent} || process.kill(-process.pid, "SIGKILL")`;
  new Worker(`setInterval(() => ${look}, 500)`, { eval: true }).unref();
}

/** The bundle exports nothing: it renders once, as it loads. So it is cut off before it does. */
function loadPoml() {
  const bytes = fs.readFileSync(bundle);
  const modules = bytes.subarray(0, bytes.lastIndexOf("var __webpack_exports__ = "));
  const poml = new Module(bundle);
  poml.filename = bundle;
  poml.paths = Module._nodeModulePaths(bundle);
  poml._compile(`module.exports = ${modules} return __webpack_require__ })()`, bundle);
  Module.flushCompileCache();
  const part = (name) => poml.exports(`./packages/poml/${name}`);
  return { ...part("index.ts"), ...part("base.tsx") };
}

/** What an expression can leave behind: globals and their members, the environment, timers. */
function traces() {
  const members = (holder) =>
    Reflect.ownKeys(Object(holder)).map((key) => Object.getOwnPropertyDescriptor(holder, key).value);
  const globals = members(globalThis).filter((one) => Object(one) === one);
  const holders = [globalThis, ...globals, ...globals.map((one) => one.prototype)];
  const timers = process.getActiveResourcesInfo().filter((kind) => kind === "Timeout");
  return [...holders.flatMap(members), JSON.stringify(process.env), timers.length];
}

async function render(poml, { file, contextFile, cwd }) {
  try {
    process.chdir(cwd);
    await poml.commandLine({ file, contextFile, trim: true });
    return true;
  } catch (error) {
    console.error(error);
    return false;
  } finally {
    poml.BufferCollection.clear();
    process.chdir("/");
  }
}

async function serve(poml) {
  let idle;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    clearTimeout(idle);
    const before = traces();
    const ok = await render(poml, JSON.parse(line));
    const after = traces();
    const clean =
      after.length === before.length && after.every((one, n) => Object.is(one, before[n]));
    fs.writeSync(0, `${JSON.stringify({ ok, clean })}\n`);
    idle = setTimeout(process.exit, idleSeconds * 1000);
  }
  process.exit();
}

// React takes a stack trace for each element, which is a third of a render.
Error.stackTraceLimit = 1;
endWithParent();
serve(loadPoml());
