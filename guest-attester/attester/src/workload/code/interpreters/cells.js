// Runs cells of JavaScript in one global scope. Descriptor 3 is the socket that `frames.rs` describes.
//
// V8's own console mode gives top-level `await`, and lets a later cell declare a name again.
"use strict";

const inspector = require("node:inspector");
const net = require("node:net");
const util = require("node:util");
const vm = require("node:vm");

const MAX_TEXT_BYTES = 2 * 1024 * 1024;
const MAX_ERROR_BYTES = 64 * 1024;
const OWN = "__sealroom";
const OWN_FRAMES = /\n +at .*(cells\.js|node:(inspector|vm|internal)|\[eval|evalmachine|new Promise \(<).*?(?<brace> \{)?$/gm;

const channel = new net.Socket({ fd: 3 });
const session = new inspector.Session();
let interrupt = () => {};

function send(kind, text = "") {
  const bytes = Buffer.from(text);
  const header = Buffer.from(`${kind}0000`);
  header.writeUInt32BE(bytes.length, 1);
  channel.write(Buffer.concat([header, bytes]));
}

// Keeps the start and the end, and says what is missing. It also replaces lone surrogates, which JSON cannot hold.
function shorten(text, most) {
  const bytes = Buffer.from(text);
  if (bytes.length <= most) return bytes.toString();
  const [start, end] = [bytes.subarray(0, most / 2), bytes.subarray(-most / 2)];
  return `${start}\n[${bytes.length - most} bytes are left out]\n${end}`;
}

function show(value, kind) {
  send("f", `text/plain\n${shorten(util.inspect(value, { depth: 4, maxStringLength: null }), MAX_TEXT_BYTES)}`);
  send(kind);
}

function describe(error) {
  const isError = util.types.isNativeError(error) || error instanceof Error;
  // The brace opens the error's properties.
  const text = util.inspect(error).replace(OWN_FRAMES, "$<brace>");
  const parts = isError ? [error.name, error.message, text] : ["Error", text, `Uncaught ${text}`];
  return parts.map((part) => shorten(String(part), MAX_ERROR_BYTES));
}

// A cell is a script, so `import` becomes a call, and `export` is dropped.
function asScript(code) {
  if (!/\b(import|export)\b/.test(code)) return code;
  let program;
  try {
    const { parse } = require("internal/deps/acorn/acorn/dist/acorn");
    program = parse(code, { ecmaVersion: "latest", sourceType: "script", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true });
  } catch {
    return code; // V8 reports the fault.
  }
  const edits = [];
  const text = (node) => code.slice(node.start, node.end);
  const visit = (node) => {
    if (node?.type === "ImportExpression") {
      edits.push([node.start, node.start + "import".length, `${OWN}.load`]);
    } else if (node?.type === "ExportNamedDeclaration" && node.declaration) {
      edits.push([node.start, node.declaration.start, ""]);
    } else if (node?.type === "ImportDeclaration") {
      const attributes = (node.attributes ?? []).map(text);
      const names = node.specifiers.map((it) =>
        it.type === "ImportNamespaceSpecifier" ? null : (it.imported?.name ?? it.imported?.value ?? "default"),
      );
      const call = `await ${OWN}.pick(${text(node.source)}, {${attributes}}, ${JSON.stringify(names)})`;
      const lineEnds = text(node).replace(/[^\n]/g, "");
      edits.push([node.start, node.end, `const [${node.specifiers.map((it) => it.local.name)}] = ${call};${lineEnds}`]);
    }
    if (node && typeof node === "object") Object.values(node).forEach(visit);
  };
  visit(program);
  edits.sort(([one], [other]) => other - one);
  return edits.reduce((it, [start, end, other]) => it.slice(0, start) + other + it.slice(end), code);
}

// The value that the inspector describes as `remote`.
function local({ objectId, value, unserializableValue }) {
  const post = (method, parameters) => {
    let answer;
    session.post(method, parameters, (_, result) => (answer = result));
    return answer;
  };
  post("Runtime.callFunctionOn", {
    objectId: post("Runtime.evaluate", { expression: OWN, objectGroup: OWN }).result.objectId,
    functionDeclaration: "function (value) { this.value = value }",
    arguments: [{ objectId, value, unserializableValue }],
  });
  const found = globalThis[OWN].value;
  delete globalThis[OWN].value;
  post("Runtime.releaseObjectGroup", { objectGroup: OWN });
  return found;
}

// A value that is a promise is waited for.
function evaluate(code, name) {
  return new Promise((resolve, reject) => {
    const interrupted = Object.assign(new Error("the cell was interrupted"), { name: "Interrupted" });
    interrupt = () => reject(interrupted);
    const expression = `${asScript(code)}\n//# sourceURL=${name}`;
    globalThis[OWN].start = () => {
      send("b");
      session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: OWN }, (failure, answer) =>
        queueMicrotask(() => {
          if (failure) return reject(/terminated/.test(failure.message) ? interrupted : failure);
          const thrown = answer.exceptionDetails?.exception;
          return thrown ? reject(local(thrown)) : resolve(local(answer.result));
        }),
      );
    };
    try {
      vm.runInThisContext(`${OWN}.start()`, { breakOnSigint: true });
    } catch (error) {
      reject(error.code === "ERR_SCRIPT_EXECUTION_INTERRUPTED" ? interrupted : error);
    }
  });
}

async function* fields() {
  let pending = Buffer.alloc(0);
  for await (const piece of channel) {
    pending = Buffer.concat([pending, piece]);
    for (let start; (start = pending.indexOf("\n") + 1); ) {
      const [kind, length] = pending.toString("latin1", 0, start).split(" ");
      const end = start + Number(length);
      if (pending.length < end) break;
      yield [kind, pending.toString("utf8", start, end)];
      pending = pending.subarray(end);
    }
  }
}

// `load` is an `import()` that starts at the working folder.
module.exports = async function serve(load) {
  const pick = async (source, attributes, names) => {
    const loaded = await load(source, { with: attributes });
    const missing = names.find((name) => name !== null && !(name in loaded));
    if (missing) throw new SyntaxError(`${source} has no export named ${missing}`);
    return names.map((name) => (name === null ? loaded : loaded[name]));
  };
  Object.defineProperty(globalThis, OWN, { value: { load, pick } });
  globalThis.display = (...values) => values.forEach((value) => show(value, "d"));
  // A fork must not start another interpreter.
  process.execArgv = [];
  // What a cell printed must be in the pipes before its end is sent.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  process.on("SIGINT", () => interrupt());
  process.on("uncaughtException", (error) => console.error(describe(error)[2]));
  session.connect();

  let count = 0;
  let before = new Map();
  for await (const [kind, text] of fields()) {
    if (kind !== "code") {
      const name = text.slice(0, text.indexOf("="));
      if (kind === "once") before.set(name, process.env[name]);
      process.env[name] = text.slice(name.length + 1);
      continue;
    }
    let error = null;
    try {
      const value = await evaluate(text, `cell-${++count}`);
      if (value !== undefined) show(value, "v");
    } catch (thrown) {
      error = describe(thrown);
    }
    for (const [name, value] of before) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    before = new Map();
    send(".", JSON.stringify(error));
  }
  process.exit();
};
