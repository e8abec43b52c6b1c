"""An import-linter contract: a private module is for its own package, and those inside that."""

from importlinter import Contract, ContractCheck, output


def trespasses(importer, imported):
    *parents, _ = parts = imported.split(".")
    private = [n for n, part in enumerate(parts) if part[0] == "_" and part[-1] != "_"]
    owner = ".".join(parents[: private[-1]]) if private else None
    return owner is not None and not f"{importer}.".startswith(f"{owner}.")


class PrivateModules(Contract):
    def check(self, graph, verbose):
        found = sorted(
            f"{importer} -> {imported}"
            for importer in graph.modules
            for imported in graph.find_modules_directly_imported_by(importer)
            if trespasses(importer, imported)
        )
        return ContractCheck(kept=not found, metadata={"imports": found})

    def render_broken_contract(self, check):
        for line in check.metadata["imports"]:
            output.print_error(line)
