using System.Collections;

namespace CNTK.Bridge;

/// <summary>A vector seen without its type arguments.</summary>
internal interface IVector
{
    IList Elements { get; }
}
