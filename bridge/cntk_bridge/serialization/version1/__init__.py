"""Reading CNTK's version 1 format, in which BrainScript and NDL saved their networks."""
