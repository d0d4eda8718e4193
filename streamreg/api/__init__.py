"""The Python interface: functions that fit, the accumulator, results and options."""
