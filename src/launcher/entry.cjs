// The single executable's main script. The files of dist/ are its assets, which are read where they lie.
const { getRawAsset } = require("node:sea");
const { start } = require("../../bin/start.cjs");

start((file) => Buffer.from(getRawAsset(file)));
