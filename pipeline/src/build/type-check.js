// Checks a ts-node program's types without running it.
// Usage, in the program's folder: node --eval THIS type-check MAIN PATH_OF_SDK_PARTS_JS
//
// Pulumi's own SDK sets ts-node up, so the compiler and its options are those of a real run. Each file that the
// program loads is then compiled twice: with the check, and without it, as Pulumi will once its own check is off.
// Exit code 0 means that both give the same JavaScript, and 2 that Pulumi would refuse the program. With any other,
// neither can be told, and Pulumi must check for itself.
const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");

const { createRequire, isBuiltin } = Module;
const main = process.argv[2];
const sdkParts = require(process.argv[3]);
const plainLoaders = { ...require.extensions };

function leaveToPulumi(reason) {
  fs.writeSync(1, `Pulumi checks the types itself, since ${reason}.\n`);
  process.exit(3);
}

function refuse(error) {
  fs.writeSync(2, `${error.diagnosticText}\n`);
  process.exit(2);
}

/**
 * ts-node has the compiler parse every doc comment, as an editor needs, and most of a provider's SDK is such comments.
 * This gives it the mode that `tsc` uses, which skips those that cannot change an error. TypeScript has it since 5.3,
 * and from that version on the unused parts of SDKs are skipped too.
 */
function readLess() {
  const load = Module._load;
  Module._load = (...request) => {
    const loaded = load(...request);
    if (!/typescript/.test(request[0]) || !loaded?.JSDocParsingMode) return loaded;
    const createLanguageService = (host) => {
      const mode = loaded.JSDocParsingMode.ParseForTypeErrors;
      host.jsDocParsingMode = mode;
      const files = loaded.createDocumentRegistry(host.useCaseSensitiveFileNames?.(), host.getCurrentDirectory(), mode);
      return sdkParts.createLanguageService(loaded, host, files);
    };
    return { ...loaded, createLanguageService };
  };
}

/** Starts the SDK's runner, stops it just before the program, and returns the loaders that it has registered. */
async function pulumisLoaders(variables) {
  const before = { ...process.env };
  const stop = new Error("stopped before the program");
  Object.assign(process.env, { PULUMI_NODEJS_TYPESCRIPT: "true", TS_NODE_CACHE: "false" }, variables);
  // The runner imports the SDK's command line, which would start a real run.
  require.cache[require.resolve("@pulumi/pulumi/cmd/run")] = { exports: {}, loaded: true };
  const { run } = require("@pulumi/pulumi/cmd/run/run");
  try {
    await run({ _: [main] }, () => {
      throw stop;
    });
  } catch (error) {
    if (error !== stop) throw error;
  }
  const loaders = { ...require.extensions };
  for (const extension of Object.keys(loaders)) delete require.extensions[extension];
  Object.assign(require.extensions, plainLoaders);
  for (const name of Object.keys(variables)) delete process.env[name];
  Object.assign(process.env, before);
  return loaders;
}

function compile(loaders, file) {
  let compiled;
  const module = {
    _compile(code) {
      compiled = code;
    },
  };
  loaders[path.extname(file)](module, file);
  return compiled.replace(/\/\/# sourceMappingURL=.*/, "");
}

/** As the SDK finds it: the nearest package's `main` if that exists, and otherwise the folder's index. */
function entryFile() {
  let folder = process.cwd();
  while (folder !== "/" && !fs.existsSync(`${folder}/package.json`)) folder = path.dirname(folder);
  const manifest = folder === "/" ? {} : require(`${folder}/package.json`);
  const declared = manifest.exports ?? manifest.main;
  if (main === "." && declared && fs.existsSync(path.join(folder, declared))) return path.join(folder, declared);
  return main === "." ? `${process.cwd()}/` : path.resolve(main);
}

/** What `code` loads. An import on an indented line may never run. */
function importsOf(code, file) {
  const found = [];
  for (const line of code.split("\n")) {
    if (/^\s*(\/\/|\/?\*)/.test(line)) continue;
    for (const [, keyword, name] of line.matchAll(/(?<![.\w$])(require|import)\((?:["']([^"']+)["']\))?/g)) {
      if (name === undefined || (keyword === "import" && name.startsWith("."))) {
        leaveToPulumi(`${path.relative(".", file)} has an import that cannot be followed`);
      }
      if (!isBuiltin(name)) found.push({ name, isCertain: !/^\s|^if\b/.test(line) });
    }
  }
  return found;
}

async function check() {
  readLess();
  const checking = await pulumisLoaders({});
  const transpiling = await pulumisLoaders({ PULUMI_NODEJS_TRANSPILE_ONLY: "true" });
  if (!checking[".ts"]) leaveToPulumi("it does not load this program with ts-node");
  // So that names resolve to TypeScript files.
  for (const extension of Object.keys(checking)) require.extensions[extension] ??= checking[extension];
  const seen = new Set();
  const visit = (file, isCertain) => {
    if (seen.has(file) || file.includes("/node_modules/") || !/\.(tsx?|jsx?)$/.test(file)) return;
    seen.add(file);
    let code;
    try {
      code = compile(checking, file);
    } catch (error) {
      if (error.diagnosticText && isCertain) refuse(error);
      leaveToPulumi(`${path.relative(".", file)} has an error, but may never be loaded`);
    }
    if (code !== compile(transpiling, file)) {
      leaveToPulumi(`${path.relative(".", file)} compiles differently without its types`);
    }
    for (const loaded of importsOf(code, file)) {
      visit(createRequire(file).resolve(loaded.name), isCertain && loaded.isCertain);
    }
  };
  visit(require.resolve(entryFile()), true);
  process.exit(0);
}

check().catch((error) => {
  if (error.diagnosticText) refuse(error);
  leaveToPulumi(`this check could not follow the program: ${String(error.message).split("\n")[0]}`);
});
