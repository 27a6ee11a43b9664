export { build, decodeFromCompressedBase64, encodeIntoCompressedBase64 } from "hdr-histogram-js";
