// Many files as one upload. The Blob only refers to them, so none is read into memory.

const BLOCK = 512;
const encoder = new TextEncoder();

/** @param {Upload[]} files */
export function asTar(files) {
  const parts = files.flatMap(({ file, path }) => {
    // GNU tar's "L" entry gives the next file a name of any length.
    return [...entry("L", new Blob([`${path}\0`])), ...entry("0", file)];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)], { type: "application/x-tar" });
}

/**
 * @param {string} type
 * @param {Blob} content
 */
function entry(type, content) {
  const header = new Uint8Array(BLOCK);
  header.set(encoder.encode("file"), 0);
  header.set(encoder.encode(content.size.toString(8).padStart(11, "0")), 124);
  header.set(encoder.encode(" ".repeat(8)), 148);
  header.set(encoder.encode(type), 156);
  header.set(encoder.encode("ustar  "), 257);
  const checksum = header.reduce((sum, byte) => sum + byte);
  header.set(encoder.encode(`${checksum.toString(8).padStart(6, "0")}\0`), 148);
  return [header, content, new Uint8Array((BLOCK - (content.size % BLOCK)) % BLOCK)];
}
