import { join, resolve } from "node:path";
import { greeting } from "@example/settings";
import * as pulumi from "@pulumi/pulumi";
import { File } from "./file";

const config = new pulumi.Config();
const folder = resolve(config.get("folder") ?? process.env.SITE_FOLDER ?? "out", pulumi.getStack());

class Site extends pulumi.ComponentResource {
  readonly page: File;

  constructor(name: string, title: string) {
    super("example:index:Site", name);
    const file = (path: string, content: string): File =>
      new File(path, { path: join(folder, path), content }, { parent: this });
    this.page = file("index.html", `<title>${title}</title>\n<h1>${greeting}</h1>\n`);
    file("robots.txt", "User-agent: *\n");
    file("site.json", JSON.stringify({ title, stack: pulumi.getStack() }));
    this.registerOutputs({});
  }
}

export const page: pulumi.Output<string> = new Site("site", config.require("title")).page.path;
