using System.Collections;

namespace CNTK.Bridge;

/// <summary>A map seen without its type arguments.</summary>
internal interface IMap
{
    IDictionary Entries { get; }
}
