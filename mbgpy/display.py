"""One description of a result, shown as text in a terminal and as tables in Jupyter."""

import html
from abc import ABC, abstractmethod

import pandas as pd


def format_number(value: float) -> str:
    """Four significant digits, and at least two decimals for numbers the size of an AIC."""
    return f"{value:.2f}" if 100 < abs(value) < 1e12 else f"{value:.4g}"


class Described(ABC):
    """A result that reads well wherever it is printed."""

    @abstractmethod
    def describe(self) -> list[str | pd.DataFrame]:
        """The lines and tables that sum up the result."""

    def __repr__(self) -> str:
        return "\n".join(
            part if isinstance(part, str) else part.to_string(float_format=format_number, max_rows=60)
            for part in self.describe()
        )

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return "\n".join(
                f"<p>{html.escape(part)}</p>"
                if isinstance(part, str)
                else part.to_html(float_format=format_number, max_rows=60)
                for part in self.describe()
            )
