// A message's files, and how far its transfer has come. The relay lists a page of files at a time, with their tickets.

import { does, h } from "./dom.js";
import { counted, number } from "./parts.js";

const UNITS = ["KiB", "MiB", "GiB"];

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), UNITS.length);
  const amount = bytes / 1024 ** power;
  return power ? `${amount.toFixed(amount < 100 ? 1 : 0)} ${UNITS[power - 1]}` : counted(bytes, "byte");
}

export function fileList(id, { count, bytes, first, listed, previous, next }) {
  const end = first + listed.length;
  const turn = (words, to) => h("button.small", { ...does("files", id, to), key: words }, words);
  const images = listed.filter((file) => file.image);
  return h(
    "section.files",
    { "aria-label": "Files" },
    images.length > 0 && h("div.images", images.map(image)),
    h("ul", { key: first }, listed.map(row)),
    count > 1 &&
      h(
        "div.line",
        h("span.note", listed.length < count && `${number(first + 1)}–${number(end)} of `, `${counted(count, "file")}, ${size(bytes)}`),
        previous != null && turn("Previous files", previous),
        next != null && turn("More files", next),
      ),
  );
}

function row({ name, size: bytes, ticket }) {
  return h(
    "li.line",
    { key: name },
    h("a.cut", { href: `files/${ticket}`, download: "", title: name }, h("bdi", name)),
    h("span.time", { title: counted(bytes, "byte") }, size(bytes)),
  );
}

function image({ name, ticket, image: { width, height } }) {
  return h("img", { key: name, src: `images/${ticket}`, alt: name, title: name, width, height, loading: "lazy", decoding: "async" });
}

export function transfer({ done, total }) {
  return h(
    "div.line.transfer",
    h("progress", { value: done, max: total, "aria-label": "Transfer" }),
    `${size(done)} of ${size(total)}`,
  );
}
