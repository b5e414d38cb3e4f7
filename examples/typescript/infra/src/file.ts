import * as pulumi from "@pulumi/pulumi";

interface Inputs {
  path: string;
  content: string;
}

// Pulumi serialises these functions into the state, so they load their modules where they run.
async function write({ path, content }: Inputs): Promise<void> {
  const [fs, paths] = [await import("node:fs/promises"), await import("node:path")];
  await fs.mkdir(paths.dirname(path), { recursive: true });
  await fs.writeFile(path, content);
}

const provider: pulumi.dynamic.ResourceProvider<Inputs, Inputs> = {
  async diff(_id, old, next) {
    const replaces = old.path === next.path ? [] : ["path"];
    return { changes: replaces.length > 0 || old.content !== next.content, replaces };
  },
  async create(inputs) {
    await write(inputs);
    return { id: inputs.path, outs: inputs };
  },
  async update(_id, _old, next) {
    await write(next);
    return { outs: next };
  },
  async read(path, old) {
    const content = await (await import("node:fs/promises")).readFile(path, "utf8").catch(() => undefined);
    // An empty id tells Pulumi that the file is gone.
    return content === undefined ? { id: "" } : { id: path, props: { ...old, path, content } };
  },
  async delete(path) {
    await (await import("node:fs/promises")).rm(path, { force: true });
  },
};

/** A file on the machine that runs Pulumi. */
export class File extends pulumi.dynamic.Resource {
  declare readonly path: pulumi.Output<string>;

  constructor(name: string, args: Inputs, options?: pulumi.CustomResourceOptions) {
    super(provider, name, args, options, "example", "File");
  }
}
