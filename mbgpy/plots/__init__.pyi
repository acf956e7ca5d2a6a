from .selection import plot_monte_carlo as plot_monte_carlo
from .selection import plot_selection_frequencies as plot_selection_frequencies
from .selection import plot_split_validation as plot_split_validation
from .selection import plot_stepwise_fits as plot_stepwise_fits
