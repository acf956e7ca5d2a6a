"""The commands that work from a config."""

from pathlib import Path

from mbgpy.cli.terminal import BAD_INPUT, say, show_table


def example(directory: Path, /) -> None:
    """Write a simulated survey with its config, to try the other commands on.

    Parameters
    ----------
    directory
        A new or empty directory.
    """
    from mbgpy.datasets.example import write_example

    config = write_example(directory)
    say(f"Wrote the simulated example to {directory}. Next:\n  mbgpy run {config} --out results")


def check(config: Path, /) -> None:
    """List every problem in a config's inputs, without a fit.

    Parameters
    ----------
    config
        A TOML file. All its models are checked.
    """
    from mbgpy.config import read_config
    from mbgpy.study import Study

    study = Study.read(read_config(config))
    problems = study.find_problems([study.config.model, *study.config.models.values()])
    for problem in problems:
        say(f"{problem.severity.capitalize()}: {problem}")
    errors = sum(problem.severity == "error" for problem in problems)
    say(f"{config}: {errors} errors, {len(problems) - errors} notes.")
    if errors:
        raise SystemExit(BAD_INPUT)


def run(config: Path, /, *, out: Path, model: str | None = None, overwrite: bool = False) -> None:
    """Fit a config's model, and write its maps and tables.

    Parameters
    ----------
    config
        A TOML file.
    out
        The directory for the results.
    model
        Fit the config's [models.NAME] instead of its [model].
    overwrite
        Replace the results that are there.
    """
    from mbgpy.config import read_config
    from mbgpy.io.whole import whole_directory
    from mbgpy.outputs import write_run
    from mbgpy.study import Study

    read = read_config(config)
    with whole_directory(out, overwrite=overwrite) as draft:
        study = Study.read(read)
        runner = study.runner(read.choose(model))
        write_run(study, runner, draft)
    show_table("Parameters", runner.parameter_summary().reset_index())
