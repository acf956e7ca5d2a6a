"""A programme's answers as sections of the page, each with its sentences and maps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from mbgpy.plots.measure import CLASS_COLOURS, DIVERGING_COLOURS, VALUE_COLOURS, ColourRange, Measure
from mbgpy.prediction.answers import AnswerSet
from mbgpy.prediction.exceedance import CLASSES
from mbgpy.report.answer_tables import LevelAnswers, in_year, is_relative, tabulate_points, tabulate_raking
from mbgpy.report.pictures import Legend, Picture, Sheet
from mbgpy.report.tables import COUNT, PERCENT, Table

_ZERO_TO_ONE = ColourRange(0, 1, False, False)


@dataclass(frozen=True)
class Topic:
    """One question's section."""

    heading: str
    lines: list[str] = field(default_factory=list)
    maps: list[Picture] = field(default_factory=list)
    table: Table | None = None


@dataclass(frozen=True)
class Topics:
    """What is needed to lay out the answers."""

    answers: AnswerSet
    sheet: Sheet
    legend: Legend
    """That of the estimates."""
    year: int | None
    finest: tuple[LevelAnswers, np.ndarray] | None
    """The finest level's answers, and its unit under each pixel."""

    def __iter__(self) -> Iterator[Topic]:
        yield from self._raking()
        yield from self._thresholds()
        yield from self._counts()
        yield from self._changes()
        if (points := self.answers.tables.get("points")) is not None:
            table = tabulate_points(points, self.legend.measure)
            yield Topic(table.caption, ["Intervals are in brackets."], table=table)

    def _values(self, raster: xr.DataArray) -> np.ndarray:
        layer = raster.sel(year=self.year) if "year" in raster.dims else raster
        return layer.to_numpy().ravel()[self.sheet.grid.cells]

    @property
    def _in_year(self) -> str:
        return "" if self.year is None else f" in {self.year}"

    def _raking(self) -> Iterator[Topic]:
        if (table := self.answers.tables.get("raking")) is None:
            return
        maps, measure = [], self.legend.measure
        if (raster := self.answers.rasters.get("raked_mean")) is not None:
            legend = self.legend.widened(values := self._values(raster))
            maps.append(self.sheet.map_cells(values, legend, f"Raked estimate{self._in_year}"))
        line = "The model was shifted in each area until it agreed with the target."
        raking = tabulate_raking(in_year(table, self.year), measure)
        yield Topic(self.answers.titles["raking"], [line], maps, raking)

    def _thresholds(self) -> Iterator[Topic]:
        measure, topics = self.legend.measure, {}
        for name, raster in self.answers.rasters.items():
            side, _, text = name.partition("_")
            if side in ("above", "below"):
                words = f"{side} {measure.write_round(float(text))}"
                topics[words] = topic = Topic(f"Where is it {words}{self._in_year}?")
                topic.lines.extend(self._describe_people(float(text)))
                topic.maps.append(
                    self.sheet.map_cells(self._values(raster), _chance(words), f"Chance {words}")
                )
                topic.maps.append(self._map_classes(f"class_{text}", measure.write_round(float(text))))
        if self.finest is not None:
            answers, unit = self.finest
            for words, rows in answers.exceedances():
                topic = topics.setdefault(words, Topic(f"Where is it {words}{self._in_year}?"))
                counts = ", ".join(f"{(rows['class'] == name).sum():,} {name}" for name in CLASSES.values())
                topic.lines.insert(0, f"By {answers.level.name}: {counts}.")
                title, chances = f"Chance {words}, by {answers.level.name}", rows["probability"].to_numpy()
                topic.maps.append(self.sheet.map_units(unit, chances, _chance(words), title))
        yield from topics.values()

    def _map_classes(self, name: str, threshold: str) -> Picture:
        span, names = ColourRange(-1, 1, False, False), [CLASSES[key] for key in sorted(CLASSES)]
        sure = re.findall(r"at least [\d.]+%", self.answers.titles[name])[0]
        return self.sheet.map_cells(
            self._values(self.answers.rasters[name]),
            Legend("", CLASS_COLOURS, span, COUNT, names),
            f"Above or below {threshold}",
            f"“Likely” means a probability of {sure}.",
        )

    def _describe_people(self, threshold: float) -> Iterator[str]:
        if (table := self.answers.tables.get("people_by_class")) is not None:
            table = in_year(table, self.year)
            row = table.iloc[(table["threshold"] - threshold).abs().argmin()]
            people = ", ".join(f"{row[name.replace(' ', '_')]:,.0f} {name}" for name in CLASSES.values())
            rest = f", {row['not_predicted']:,.0f} with no estimate" * int(row["not_predicted"] >= 0.5)
            yield f"People, by the cell in which they live: {people}{rest}."

    def _counts(self) -> Iterator[Topic]:
        topic = Topic(f"How many are affected{self._in_year}?")
        if (totals := self.answers.tables.get("total_counts")) is not None:
            total = in_year(totals, self.year).iloc[0]
            topic.lines.append(
                f"In all {COUNT.write_estimate(total)}, in a population of {total['population']:,.0f}."
            )
        if (raster := self.answers.rasters.get("count_mean")) is not None:
            counts = self._values(raster)
            legend = Legend("Number in a cell", VALUE_COLOURS, ColourRange.of(counts), COUNT)
            caption = "Most of those affected may live where the rate is not the highest."
            topic.maps.append(self.sheet.map_cells(counts, legend, "Number affected", caption))
        if topic.lines or topic.maps:
            yield topic

    def _changes(self) -> Iterator[Topic]:
        rasters = self.answers.rasters
        for name in rasters:
            if not (years := re.fullmatch(r"change_(\d+)_(\d+)_mean", name)):
                continue
            change = self._values(rasters[name])
            falls = self._values(rasters[name.replace("mean", "probability_decline")])
            measure: Measure = self.legend.measure
            label = measure.label_of_difference("Change")
            if is_relative(self.answers.titles[name]):
                measure, label = PERCENT, f"Change (% of the {years[1]} value)"
            legend = Legend(label, DIVERGING_COLOURS, ColourRange.around_zero(change), measure)
            chance = Legend("Probability of a fall (%)", DIVERGING_COLOURS[::-1], _ZERO_TO_ONE, PERCENT)
            maps = [
                self.sheet.map_cells(change, legend, "Change", "Blue is a fall, and brown a rise."),
                self.sheet.map_cells(
                    falls, chance, "Chance of a fall", "Pale means that the direction is uncertain."
                ),
            ]
            yield Topic(f"What changed from {years[1]} to {years[2]}?", maps=maps)


def _chance(words: str) -> Legend:
    """Brown stands for high values of the outcome, whichever side was asked about."""
    colours = DIVERGING_COLOURS if words.startswith("above") else DIVERGING_COLOURS[::-1]
    return Legend("Probability (%)", colours, _ZERO_TO_ONE, PERCENT)
