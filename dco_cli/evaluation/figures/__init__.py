"""The figures of fields, forecasts and scores. Importing any of them imports matplotlib."""
