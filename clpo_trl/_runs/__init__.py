"""What a run stores, and how it stops, resumes and is published."""
