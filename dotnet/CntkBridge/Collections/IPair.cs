namespace CNTK.Bridge;

/// <summary>A pair seen without its type arguments.</summary>
internal interface IPair
{
    object? First { get; }

    object? Second { get; }
}
