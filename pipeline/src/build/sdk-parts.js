// Spares the compiler the parts of a provider's SDK that a program never uses. That is most of 31 MB, for AWS.
//
// A part is one service, such as `s3`: its folder, and its blocks in `types/input.d.ts` and `types/output.d.ts`. The
// compiler gets it empty. If the compiler then looks inside, its answer is thrown away and it is asked again with that
// part in full. So no answer rests on an empty part. An error is always found again with nothing left out.
const fs = require("node:fs");
const path = require("node:path");

const FOLDER_IMPORT = {
  pattern: /^import \* as (\w+) from "\.\/\1";$/gm,
  empty: (name) => `declare namespace ${name} { const leftOut: never; }`,
};
const TYPES_BLOCK = {
  pattern: /^export declare namespace (\w+) \{$[\s\S]*?^\}/gm,
  empty: (name) => `export declare namespace ${name} {}`,
};
/** It declares something for other files, or imports a package that may. */
const REACHES_OUT =
  /^declare (global|module) |^\/\/\/ <reference|^(import|export) (.* from )?"(?!\.|@pulumi\/pulumi")/m;

function isProviderSdk(folder) {
  const manifest = path.join(folder, "package.json");
  if (!folder.includes("/node_modules/") || !fs.existsSync(manifest)) return false;
  return JSON.parse(fs.readFileSync(manifest, "utf8")).pulumi?.resource === true;
}

/**
 * Whether a folder matters only to those who look inside it. That holds for all that Pulumi's generator writes, but a
 * file that was added by hand can change the types of others. The index takes those in whole.
 */
function keepsToItself(folder) {
  const index = path.join(folder, "index.d.ts");
  if (!fs.existsSync(index)) return false;
  const text = fs.readFileSync(index, "utf8");
  for (const [, name] of text.matchAll(/^(?:import|import \* as \w+ from|export \* from) "\.\/(.+)";$/gm)) {
    const file = path.join(folder, `${name}.d.ts`);
    if (!fs.existsSync(file) && !keepsToItself(path.join(folder, name))) return false;
    if (fs.existsSync(file) && REACHES_OUT.test(fs.readFileSync(file, "utf8"))) return false;
  }
  return !REACHES_OUT.test(text);
}

/** The text of `file`, how its parts are written in it, and their names. */
function partsOf(file) {
  const [, sdk, name] = /^(.*?)\/(index|types\/input|types\/output)\.d\.ts$/.exec(file) ?? [];
  if (!sdk || !isProviderSdk(sdk) || !fs.existsSync(file)) return { names: [] };
  const text = fs.readFileSync(file, "utf8");
  const form = name === "index" ? FOLDER_IMPORT : TYPES_BLOCK;
  let names = Array.from(text.matchAll(form.pattern), (found) => found[1]);
  if (form === FOLDER_IMPORT) names = names.filter((folder) => keepsToItself(path.join(sdk, folder)));
  return { text, form, names };
}

class SdkParts {
  files = new Map();
  wanted = new Set();
  wantsAll = false;
  /** The empty parts that the compiler has looked inside. */
  touched = new Set();
  watched = new WeakSet();

  /** The names of the parts of `file` that are left out. */
  leftOut(file) {
    if (!this.files.has(file)) this.files.set(file, partsOf(file));
    return this.wantsAll ? [] : this.files.get(file).names.filter((name) => !this.wanted.has(name));
  }

  /** Makes ts-node's `host` read the SDKs without the parts that are not wanted. */
  shorten(ts, host) {
    const { getScriptSnapshot, getScriptVersion, getProjectVersion } = host;
    host.getScriptVersion = (file) => `${getScriptVersion.call(host, file)} ${this.leftOut(file).length}`;
    if (getProjectVersion) {
      host.getProjectVersion = () => `${getProjectVersion.call(host)} ${this.wanted.size} ${this.wantsAll}`;
    }
    host.getScriptSnapshot = (file) => {
      const leftOut = this.leftOut(file);
      if (leftOut.length > 0) {
        const { text, form } = this.files.get(file);
        const shorter = text.replace(form.pattern, (part, name) => (leftOut.includes(name) ? form.empty(name) : part));
        return ts.ScriptSnapshot.fromString(shorter);
      }
      const snapshot = getScriptSnapshot.call(host, file);
      // A first guess, which saves asking again: the program needs the parts that it names.
      if (snapshot && !file.includes("/node_modules/")) {
        for (const [word] of snapshot.getText(0, snapshot.getLength()).matchAll(/\w+/g)) this.wanted.add(word);
      }
      return snapshot;
    };
  }

  /** The compiler gets at what a namespace holds only through its symbol's `exports`. */
  watch(symbol, name) {
    if (this.watched.has(symbol)) return;
    this.watched.add(symbol);
    const members = symbol.exports;
    const lookUp = (key) => {
      // The compiler asks this of everything that is exported, and no namespace has one.
      if (key !== "export=") this.touched.add(name);
      return members.get(key);
    };
    const get = (_, property) => {
      if (property === "get") return lookUp;
      this.touched.add(name);
      return members[property]?.bind?.(members) ?? members[property];
    };
    symbol.exports = new Proxy(members, { get });
  }

  /** Watches every empty part, and returns whether there is one. */
  watchAll(service) {
    let before;
    let program;
    // Reading the program's own files makes more parts wanted.
    while (before !== this.wanted.size) {
      before = this.wanted.size;
      program = service.getProgram();
    }
    // This gives the declarations their symbols.
    program.getTypeChecker();
    let hasEmptyPart = false;
    for (const source of program.getSourceFiles()) {
      const leftOut = this.leftOut(source.fileName);
      if (leftOut.length === 0) continue;
      hasEmptyPart = true;
      for (const block of source.statements) {
        if (leftOut.includes(block.name?.text) && block.body) this.watch(block.symbol, block.name.text);
      }
      // A block was cut at the wrong place, or another file has added to this one before anything was watched.
      if (source.parseDiagnostics.length > 0 || source.symbol.mergeId) {
        for (const name of leftOut) this.touched.add(name);
      }
    }
    return hasEmptyPart;
  }

  /** `ask`'s first answer for which the compiler has looked inside no empty part, and that `isError` lets stand. */
  answer(service, ask, isError) {
    for (;;) {
      this.touched.clear();
      const hasEmptyPart = this.watchAll(service);
      const answer = ask();
      if (this.touched.size > 0) {
        for (const name of this.touched) this.wanted.add(name);
      } else if (hasEmptyPart && isError(answer)) {
        this.wantsAll = true;
      } else {
        return answer;
      }
    }
  }
}

/** Like `ts.createLanguageService`, for the two questions whose answers depend on types. */
function createLanguageService(ts, host, registry) {
  const parts = new SdkParts();
  parts.shorten(ts, host);
  const service = ts.createLanguageService(host, registry);
  const never = () => false;
  const hasAny = (errors) => errors.length > 0;
  return {
    ...service,
    getEmitOutput: (file) => parts.answer(service, () => service.getEmitOutput(file), never),
    getSemanticDiagnostics: (file) => parts.answer(service, () => service.getSemanticDiagnostics(file), hasAny),
  };
}

module.exports = { createLanguageService };
