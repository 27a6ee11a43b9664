/** Runs the command line. `read` is as for `load`. */
function start(read) {
  const argv = process.argv.slice(2);
  // A signal that comes while we load waits for the command's own handlers, which are set before any is delivered.
  if (["join", "agent", "run"].includes(argv[0])) {
    for (const signal of ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"]) process.on(signal, () => {});
  }
  if (argv[0] === "run") process.on("SIGQUIT", () => {});
  require("./load.cjs").load(read).main(argv);
}

module.exports = { start };
