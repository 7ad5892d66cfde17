"""The steps that write the report and the exports."""
