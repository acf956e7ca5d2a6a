from .comparison import write_comparison_report as write_comparison_report
from .run import write_report as write_report
