from tensorcli.cli.declare import Repeated, argument, flag, option
from tensorcli.cli.options.common import EXCLUDE, Common
from tensorcli.cli.options.comparing import ComparingOptions
from tensorcli.cli.options.heat import Heat
from tensorcli.cli.options.verdict import VerdictOptions, check_report_path, replace_file
from tensorcli.core.notes import note
from tensorcli.ops.commands.diff import diff

EXAMPLES = (
    "tensorcli diff samples/output.npy samples/golden.npy --rtol 1e-5",
    "tensorcli diff samples/shard_1.h5 samples/shard_2.h5 --table --max-rel-l2 0.01",
    "tensorcli diff samples/shard_1.h5 samples/shard_2.h5 --attrs --junit report.xml",
)
EVERYDAY = (
    "--rtol --atol --ulp --max-rel-l2 --min-cosine --any-dtype --table --match --rename --exclude --sel "
    "--heatmap --junit --json"
)
UNUSED = "--decode"


def command(
    actual: str = argument("ACTUAL", "A tensor, group or file."),
    expected: str = argument("EXPECTED", "What it should equal, in any format."),
    *,
    options: ComparingOptions,
    exclude: Repeated = EXCLUDE,
    heatmap: bool = flag("Draw ACTUAL - EXPECTED, so that the values that fail stand out."),
    heat: Heat,
    save_rules: str | None = option(
        "FILE", "Pair by value, and write the renames that this finds, for --rename 1=@FILE."
    ),
    markdown: str | None = option("FILE", "Also append the verdict and the table to FILE, as Markdown."),
    verdict: VerdictOptions,
    setup: Common,
) -> None:
    """Compare two tensors or files, and say why they differ.

    Exact by default. Exits 0 if they match; 1 if a value, shape, dtype or name differs; and 2 if there
    is nothing to compare or data cannot be read.
    """
    check_report_path("--save-rules", save_rules, "names.rules", [actual, expected])
    check_report_path("--markdown", markdown, "summary.md", [actual, expected])
    options = options._replace(
        measure=markdown is not None, matches_values=options.matches_values or save_rules is not None
    )
    if setup.call.json:
        # Scripts may rely on JSON listing the names as ACTUAL does.
        options = options._replace(measure=True, reorders=options.table)
    work, maps = setup.start(2, exclude), None
    if (heatmap or heat.is_asked) and setup.call.json:
        note("--json has no heat maps")
    elif heatmap or heat.is_asked:
        from tensorcli.ops.compare.error_map import ErrorMaps

        maps = ErrorMaps(work.engine)
    report = diff(work, actual, expected, options, maps.add if maps else None)
    if save_rules is not None:
        from tensorcli.ops.compare.by_value.rules import rules_file

        replace_file(save_rules, rules_file(report.comparisons).encode(errors="backslashreplace"))
    if markdown is not None:
        from tensorcli.render.markdown import diff_markdown

        with open(markdown, "a", encoding="utf-8") as file:
            file.write(diff_markdown(report))
    if verdict.junit is not None:
        from tensorcli.render.junit import diff_junit

        verdict.save(diff_junit(report))
    verdict.announce(report, table=options.table)
    if maps is not None:
        from tensorcli.render.error_maps import show_error_maps

        show_error_maps(setup.call.terminal, maps.chosen(), heat)
