"""Label sheets as people save them: read to the clean sheet's result, or refused with the reason."""
