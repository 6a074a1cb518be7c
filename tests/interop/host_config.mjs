// Prints what a host would start for an unpacked bundle, given the values of its form.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const [library, extensionPath, form] = process.argv.slice(2);
const { getMcpConfigForManifest } = await import(pathToFileURL(library));
const manifest = JSON.parse(readFileSync(join(extensionPath, "manifest.json")));
const options = { manifest, extensionPath, systemDirs: {}, pathSeparator: "/" };
console.log(JSON.stringify(await getMcpConfigForManifest({ ...options, userConfig: JSON.parse(form) })));
