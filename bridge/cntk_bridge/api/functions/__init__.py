"""The operations of CNTKLib, a module for each family: their C# signatures over `ops`."""
