"""import-linter's contracts for this project."""

import graphlib

from importlinter import Contract, ContractCheck, fields, output


class _Listing(Contract):
    """Kept if `faults` finds none."""

    def check(self, graph, verbose):
        found = sorted(self.faults(graph))
        return ContractCheck(kept=not found, metadata={"faults": found})

    def render_broken_contract(self, check):
        for line in check.metadata["faults"]:
            output.print_error(line)


class PrivateModules(_Listing):
    """A private module is for its own package, and those inside that.

    It begins with an underscore, or lies in a folder inside one of the `closed` packages.
    """

    closed = fields.SetField(subfield=fields.StringField())

    def faults(self, graph):
        for importer in graph.modules:
            for imported in graph.find_modules_directly_imported_by(importer):
                owner = self._owner(imported)
                if owner is not None and not f"{importer}.".startswith(f"{owner}."):
                    yield f"{importer} -> {imported}"

    def _owner(self, module):
        parts = module.split(".")
        private = [n for n, part in enumerate(parts) if part[0] == "_" and part[-1] != "_"]
        if private:
            return ".".join(parts[: private[-1]])
        package = ".".join(parts[:2])
        return package if package in self.closed and len(parts) > 3 else None


class NoCircles(_Listing):
    """No module imports itself by way of others, not even in a function or for an annotation."""

    def faults(self, graph):
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            yield " -> ".join(reversed(error.args[1]))
