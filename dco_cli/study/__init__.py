"""The paper's study: its plan, its runs and its report."""
