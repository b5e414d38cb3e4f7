// Loaded before a reader's program. Pulumi's own marker for a value that is not known would make all of a stack's outputs
// unknown, so the copy of the state has a text in its place. This turns that text into an unknown value.
const Module = require("node:module");

const UNKNOWN = "[known after deploy]";
const load = Module._load;
const patched = new WeakSet();

function patch(pulumi) {
  patched.add(pulumi.StackReference);
  for (const method of ["getOutput", "requireOutput"]) {
    const original = pulumi.StackReference.prototype[method];
    pulumi.StackReference.prototype[method] = function (name) {
      return original.call(this, name).apply((value) => (value === UNKNOWN ? pulumi.unknown : value));
    };
  }
}

Module._load = function (request, ...rest) {
  const loaded = load.call(this, request, ...rest);
  if (request === "@pulumi/pulumi" && loaded.StackReference && !patched.has(loaded.StackReference)) patch(loaded);
  return loaded;
};
